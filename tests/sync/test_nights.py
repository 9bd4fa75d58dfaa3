"""Sixty nights of an unreliable vendor and an eventful market leave exactly the vendor's truth."""

import random
import threading
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.sources.vendors.market import at, day
from tests.sources.vendors.server import Reply, cut_short, dropped
from tests.sync.stored import actions, bars, gaps, true_actions
from tickloft.errors import SyncFailedError
from tickloft.sync import jobs

SYMBOLS = ["AAA", "SPLIT", "OLD", "GONE", "HALT", "NA"]
JOBS = {
    "tiingo": 'vendor = "tiingo"\nuniverse = { exchanges = ["NYSE"] }',
    "fmp": f'vendor = "fmp"\nsymbols = {SYMBOLS}',
}


def unreliable(server):
    """Spoils a fifth of the replies, by a draw that does not depend on the order of threads."""
    tries, lock, used = {}, threading.Lock(), set()
    faults = [
        dropped,
        cut_short,
        lambda _: Reply("<html>Bad gateway</html>", 500),
        lambda _: server.throttled,
        lambda _: replace(server.throttled, headers={"Retry-After": "0"}),
        lambda _: server.error_under_200,
    ]

    def fault(call, reply):
        request = f"{server.market.now} {call.path} {call.query}"
        with lock:
            tries[request] = tries.get(request, 0) + 1
            draw = random.Random(f"{request} {tries[request]}").randrange(5 * len(faults))
        if draw < len(faults):
            used.add(draw)
            return faults[draw](reply)
        return None

    return fault, lambda: len(used) == len(faults)


@pytest.mark.parametrize("name", JOBS)
def test_sixty_nights(loft, market, serve, settings, monkeypatch, name):
    monkeypatch.setattr(jobs, "BULK_FROM", 3)
    market.add(*SYMBOLS, listed=day("2024-04-01"))
    companies = market.companies
    companies["SPLIT"].splits[day("2024-06-10")] = 4
    companies["SPLIT"].dividends[day("2024-06-10")] = 0.5
    companies["AAA"].dividends |= {day("2024-04-10"): 0.24, day("2024-06-20"): 0.25}
    companies["HALT"].halted |= {day("2024-06-04"), day("2024-06-05")}
    server = serve(name)
    settings(f"[[sync]]\n{JOBS[name]}")
    sometimes, every_fault_was_used = unreliable(server)
    chance, failed_nights = random.Random(5), 0

    for night in range(60):
        market.now = at("2024-05-14 05:00") + timedelta(night)
        today = market.now.date()
        if today == day("2024-05-29"):
            market.rename("OLD", "NEW", day("2024-05-28"))
        if today == day("2024-06-13"):
            companies["GONE"].delisted = day("2024-06-12")
        if today == day("2024-06-22"):  # the dividend was a day out
            companies["AAA"].dividends[day("2024-06-21")] = 0.26
            del companies["AAA"].dividends[day("2024-06-20")]
        if night % 3 == 0 and night < 52:
            symbol = chance.choice(["AAA", "SPLIT", "HALT", "NA"])
            companies[symbol].revised[chance.choice(market.days(symbol)[-3:])] = night / 100
        if night in (7, 21, 22, 23, 24, 25, 26, 27, 44):
            continue
        server.fault = (lambda *_: Reply("", 500)) if night == 35 else sometimes
        if night == 59:
            server.fault = None
        try:
            loft.sync()
        except SyncFailedError:
            failed_nights += 1

    assert every_fault_was_used() and 0 < failed_nights < 10
    assert sorted(loft.table("instruments")["symbol"]) == sorted(companies)
    for symbol in companies:
        assert bars(loft, symbol) == market.daily(symbol), symbol
    assert actions(loft) == true_actions(market)
    delisted = loft.table("instruments").select("symbol", "delisted").drop_nulls()
    assert delisted.rows() == [("GONE", day("2024-06-12"))]
    assert gaps(loft) == [("HALT", "2024-06-04", "2024-06-05", "no trades")]
    if name == "tiingo":
        assert any(call.path == "/tiingo/daily/prices" for call in server.calls)

    versions = len(loft.log())
    assert loft.sync().requests
    assert len(loft.log()) == versions
