import pytest

from tests.sources.vendors.market import day
from tests.sources.vendors.server import Reply
from tests.sync.stored import actions, bars, failing, gaps, true_actions
from tickloft import SyncFailedError

START, HOLE = day("2024-05-01"), day("2024-05-15")


@pytest.fixture
def company(market):
    return market.add("AAA")


@pytest.fixture
def holed(loft, company, serve):
    """Tiingo lacks one day, which other vendors have."""
    serve("tiingo")
    company.halted = {HOLE}
    loft.sync("tiingo", "AAA", START)
    company.halted = set()


def test_failed_and_unfetched_days_are_fetched_from_the_series_own_vendor(
    loft, market, company, serve
):
    server = serve("tiingo")
    for first, last in (("05-01", "05-03"), ("05-13", "05-17"), ("06-03", "06-07")):
        loft.sync("tiingo", "AAA", f"2024-{first}", f"2024-{last}")
    server.fault = lambda *_: Reply("", 500)
    failing(loft.sync, "tiingo", "AAA", "2024-05-06", "2024-05-10")
    assert gaps(loft) == [
        ("AAA", "2024-05-06", "2024-05-10", "failed"),
        ("AAA", "2024-05-20", "2024-05-31", "not fetched"),
    ]
    assert loft.status().series["state"].to_list() == ["failed"]
    server.fault = None
    assert loft.repair().requests == 2
    assert bars(loft, "AAA") == market.daily("AAA", START)
    assert loft.status().series["state"].to_list() == ["current"]


def test_a_second_vendor_fills_only_the_holes(loft, market, company, serve, holed):
    serve("fmp")
    company.dividends[HOLE] = 0.5
    truth = market.daily("AAA", START)
    company.revised[day("2024-05-16")] = 0.02  # vendors differ a little
    loft.repair(source="fmp")
    assert bars(loft, "AAA") == truth
    assert actions(loft) == true_actions(market)
    assert loft.sync("tiingo", "AAA", START).ok


def test_a_second_vendor_on_another_basis_is_refused(loft, serve, holed):
    serve("finnhub")
    assert "basis" in failing(loft.repair, source="finnhub").failures["AAA"]
    assert len(gaps(loft)) == 1


def test_a_second_vendors_other_company_is_refused(loft, company, serve, holed):
    serve("fmp")
    company.seed = "a namesake"
    assert "do not match" in failing(loft.repair, source="fmp").failures["AAA"]
    assert len(gaps(loft)) == 1


def test_a_missing_intraday_bar_is_filled(loft, market, company, serve):
    server, start = serve("fmp"), day("2024-06-03")
    serve("finnhub")
    server.fault = lambda call, reply: (
        "chart" in call.path and Reply(reply.body[:20] + reply.body[22:])
    )
    loft.sync("fmp", "AAA", start, interval="30m")
    assert len(gaps(loft, interval="30m")) == 1
    loft.repair(interval="30m", source="finnhub")
    assert bars(loft, "AAA", "30m") == market.intraday("AAA", 30, start)


def test_a_series_from_a_file_needs_a_vendor_named(loft, market, company, serve, tmp_path):
    serve("fmp")
    lines = [",".join(map(str, bar)) for bar in market.daily("AAA", START) if bar[0] != HOLE]
    (tmp_path / "a.csv").write_text("\n".join(["date,open,high,low,close,volume", *lines]))
    loft.import_files(tmp_path / "a.csv", symbol="AAA", calendar="XNYS")
    assert "`source=`" in failing(loft.repair, "AAA").failures["AAA"]
    loft.repair(source="fmp")
    assert bars(loft, "AAA") == market.daily("AAA", START)


def test_a_sync_keeps_what_was_fixed(loft, company, serve):
    serve("tiingo")
    last = day("2024-06-07")
    company.dividends[last] = 0.5
    loft.sync("tiingo", "AAA", START)
    close = company.bar(last)[3] + 0.25
    loft.fix("AAA", last, close=close, note="from the exchange")
    loft.fix("AAA", last, dividend=0.05, note="from the filing")
    assert loft.sync("tiingo", "AAA", START).versions == []
    company.dividends.clear()
    assert loft.sync("tiingo", "AAA", START).versions == []
    assert bars(loft, "AAA")[-1][4] == close
    assert actions(loft) == [("AAA", last, "dividend", 0.05)]


def test_deleted_days_are_fetched_again_and_a_deleted_series_may_change_vendor(
    loft, market, company, serve
):
    serve("tiingo"), serve("fmp")
    loft.sync("tiingo", "AAA", START)
    loft.delete("AAA", HOLE, HOLE, interval="1d")
    assert gaps(loft) == [("AAA", str(HOLE), str(HOLE), "not fetched")]
    loft.sync("tiingo", "AAA", START)
    assert bars(loft, "AAA") == market.daily("AAA", START)
    loft.delete("AAA", interval="1d")
    loft.sync("fmp", "AAA", START)
    assert bars(loft, "AAA") == market.daily("AAA", START)


def test_imported_series_fail_a_repair_only_if_named(loft, tmp_path):
    rows = "".join(f"2024-{day},1,1,1,1,1,1\n" for day in ("05-01", "05-02", "06-03"))
    (tmp_path / "KO.csv").write_text(f"Date,Open,High,Low,Close,Adj Close,Volume\n{rows}")
    loft.import_files(tmp_path / "KO.csv", calendar="XNYS")
    assert "The holes of KO stay" in loft.repair().summary()
    with pytest.raises(SyncFailedError, match="KO: it has no vendor to ask"):
        loft.repair("KO")
