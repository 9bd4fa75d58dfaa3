"""The questions that stamps raise, with the answers that a user may give."""

from __future__ import annotations

from collections.abc import Collection

from tickloft.errors import Answer, InputError
from tickloft.market.intervals import MINUTE_NS

# Another reading of the stamps is taken unasked only if this many days prove it.
PROVING_DAYS = 5

STARTS = Answer("Each stamp is the start of its bar", {"stamped": "start"})
ENDS = Answer("Each stamp is the end of its bar", {"stamped": "end"})


class DoubtError(InputError):
    """The stamps can be read in several ways. The message does not yet name the input."""

    sources: Collection[int] = ()  # the files that it concerns, of several read as one

    def about(self, name: str) -> InputError:
        return InputError(f"{name}: {self.message}", choices=self.choices)


def zone_answers(*zones: str) -> list[Answer]:
    return [Answer(f"Its clock times are in {zone}", {"tz": zone}) for zone in dict.fromkeys(zones)]


def offset_text(ns: int) -> str:
    """An offset from UTC as `tz=` takes it, such as -05:00."""
    hours, minutes = divmod(abs(ns) // MINUTE_NS, 60)
    return f"{'-' if ns < 0 else '+'}{hours:02}:{minutes:02}"
