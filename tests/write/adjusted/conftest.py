from datetime import datetime
from types import SimpleNamespace

import pytest

from tests.read.frames import daily
from tickloft.store import versions
from tickloft.write.adjusted import listed_actions


@pytest.fixture
def night(loft, monkeypatch):
    """Writes adjusted bars from a day of June 2024, at a day and hour of New York."""

    def write(now, first, prices, split=0.0, dividend=0.0, **options):
        moment = datetime.fromisoformat(f"2024-06-{now}:00-04:00")
        clock = type("Clock", (datetime,), {"now": moment.astimezone})
        monkeypatch.setattr(versions, "datetime", clock)
        nanoseconds = int(moment.timestamp()) * 10**9
        monkeypatch.setattr(listed_actions, "time", SimpleNamespace(time_ns=lambda: nanoseconds))
        rows = daily(prices, f"2024-06-{first:02}", split=split, dividend=dividend)
        loft.write_bars(rows, basis="all", interval="1d", **options)

    return write
