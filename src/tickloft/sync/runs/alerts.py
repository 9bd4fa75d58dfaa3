"""Telling someone that a run failed."""

from __future__ import annotations

from collections.abc import Sequence

from tickloft.errors import UsageError
from tickloft.redaction import redact
from tickloft.sync.report import SyncReport


class Alerter:
    """Sends to Apprise URLs. They hold passwords, so messages give only their position."""

    def __init__(self, urls: Sequence[str], store: str) -> None:
        self._store, self._targets = store, []
        for number, url in enumerate(urls, 1):
            import apprise

            target = apprise.Apprise()
            if not target.add(url):
                raise UsageError(
                    f"alert URL #{number} is not one that Apprise knows; "
                    "e-mail is mailtos://user:password@host?to=address"
                )
            self._targets.append(target)

    def send(self, failed: str, cause: str) -> list[str]:
        """Tell every URL what failed and why. Says which could not be told."""
        title, body = f"Tickloft failed: {failed}", f"Store: {self._store}\n\n{cause}"
        return [
            f"alert #{number} could not be sent"
            for number, target in enumerate(self._targets, 1)
            if not target.notify(title=redact(title), body=redact(body), body_format="text")
        ]

    def report(self, report: SyncReport) -> None:
        failed = ", ".join(outcome.job for outcome in report.outcomes if not outcome.ok)
        report.unsent = self.send(failed, report.describe_failures())
