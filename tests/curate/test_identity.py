from itertools import permutations

import pandas as pd
import polars as pl
import pytest

from tests.curate.made import closes, cover, day, symbols, write, write_run, write_ticks
from tickloft import ConflictError, InputError, UnknownSymbolError, UsageError

DEAD = "XYZ@2022-01-28"
STEPS = {
    "old company": lambda loft: write(loft, "XYZ", {"2022-01-27": 12, "2022-01-28": 13}),
    "earlier ticker": lambda loft: write(loft, "OLD", {"2022-01-28": 300, "2022-06-08": 200}),
    "new ticker": lambda loft: write(loft, "XYZ", {"2022-06-09": 190}),
    "delist": lambda loft: loft.delist("XYZ", "2022-01-28"),
    "rename": lambda loft: loft.rename("OLD", "XYZ", on="2022-06-09"),
}


@pytest.mark.parametrize(
    "order",
    [
        ("old company", "delist", "earlier ticker", "rename", "new ticker"),
        ("old company", "earlier ticker", "new ticker", "delist", "rename"),
        ("new ticker", "delist", "earlier ticker", "rename", "old company"),
    ],
)
def test_one_ticker_for_two_companies(loft, order):
    for step in order:
        STEPS[step](loft)
    assert closes(loft, "XYZ") == [300, 200, 190]
    assert closes(loft, DEAD) == [12, 13]
    assert loft.universe("2022-01-28") == ["XYZ", DEAD]
    assert loft.universe("2022-06-09") == ["XYZ"]
    assert loft.ls().select("symbol", "rows").rows() == [("XYZ", 3), (DEAD, 2)]
    with pytest.raises(UnknownSymbolError, match="it is now XYZ"):
        loft.bars("OLD")
    assert STEPS["rename"](loft).version is None


def test_a_rename_rewrites_no_rows_and_old_versions_keep_their_tickers(loft):
    write_run(loft, "FB", [1, 2])
    loft.rename("FB", "META", "2024-06-05")
    assert loft.log(1)["changes"].item() == "former_tickers +1, instruments +0"
    assert closes(loft, "META") == closes(loft, "FB", as_of=1) == [1, 2]


def test_rows_go_to_whoever_had_their_ticker_on_their_day(loft):
    write_run(loft, "FB", [1, 2])
    loft.rename("FB", "META", "2024-06-05")
    write(loft, "FB", {"2024-06-04": 2.5, "2025-06-26": 40})
    assert (closes(loft, "META"), closes(loft, "FB")) == ([1, 2.5], [40])
    write(loft, "FB", {"2024-06-03": 39}, current_tickers=True)
    assert (closes(loft, "META"), closes(loft, "FB")) == ([1, 2.5], [39, 40])


@pytest.mark.parametrize(
    "order", list(permutations([("A", "B", "2024-06-05"), ("B", "C", "2024-06-07")]))
)
def test_a_chain_of_renames_in_any_order(loft, order):
    for symbol, first, prices in (("A", "03", [1, 2]), ("B", "05", [3, 4]), ("C", "07", [5])):
        write_run(loft, symbol, prices, f"2024-06-{first}")
    for rename in order:
        loft.rename(*rename)
    assert symbols(loft) == ["C"]
    assert closes(loft, "C") == [1, 2, 3, 4, 5]
    assert write(loft, "A", {"2024-06-03": 1}).version is None


def test_a_rename_back(loft):
    write_run(loft, "A", [1, 2, 3])
    loft.rename("A", "B", "2024-06-04")
    loft.rename("B", "A", "2024-06-05")
    write(loft, "B", {"2024-06-04": 2.5})
    assert (symbols(loft), closes(loft, "A")) == (["A"], [1, 2.5, 3])


def test_a_history_stored_under_both_tickers_counts_once(loft):
    write_run(loft, "OLD", [100, 101, 102], calendar="XNYS")
    write_run(loft, "NEW", [101, 102.01, 51], "2024-06-04")
    loft.fix("OLD", "2024-06-04", close=101.5, note="by the exchange")
    split = {"ex_date": day("2024-06-06"), "split": 2}
    loft.write_actions(pl.DataFrame({"symbol": ["OLD", "NEW"], **split}))
    loft.write_instruments([{"symbol": "OLD", "tags": "a"}, {"symbol": "NEW", "name": "New"}])
    loft.rename("OLD", "NEW", "2024-06-06")
    assert closes(loft, "NEW", adjust="all") == [50, 50.75, 51.005, 51]
    facts = loft.table("instruments").select("symbol", "name", "calendar", "tags")
    assert facts.rows() == [("NEW", "New", "XNYS", ["a"])]
    assert len(loft.table("series")) == 1


@pytest.mark.parametrize(
    ("first", "options", "cause"),
    [
        ("2024-06-03", {}, "3 of the 3 closes they share differ"),
        ("2020-06-01", {}, "nothing shows to be OLD's"),
        ("2024-06-06", {"basis": "splits"}, "basis"),
    ],
)
def test_a_rename_never_joins_what_looks_like_another_company(loft, first, options, cause):
    write_run(loft, "OLD", [100, 101, 102])
    write_run(loft, "NEW", [7, 8, 9], first, **options)
    with pytest.raises(ConflictError, match=cause):
        loft.rename("OLD", "NEW", "2024-06-06")
    assert loft.version == 2


def test_ticks_move_by_trading_day_and_keep_their_order(loft):
    evening = [("2024-01-06 00:30", price, 1) for price in (3, 1, 2, 2)]  # Friday in New York
    write_ticks(
        loft, "A", [*evening, *(("2024-01-08 15:00", p, 1) for p in (9, 7, 8))], calendar="XNYS"
    )
    whole = loft.ticks(), loft.bars(), loft.bars(interval="1m")
    loft.delist("A", "2024-01-05")
    assert loft.ticks("A@2024-01-05")["price"].to_list() == [3, 1, 2, 2]
    assert loft.ticks("A")["price"].to_list() == [9, 7, 8]
    loft.relist("A@2024-01-05")
    for before, after in zip(
        whole, (loft.ticks(), loft.bars(), loft.bars(interval="1m")), strict=True
    ):
        assert after.rows() == before.rows()
    assert loft.table("former_tickers").is_empty()


def test_overlapping_ticks_are_not_joined(loft):
    for symbol in ("OLD", "NEW"):
        write_ticks(loft, symbol, [("2024-01-08 15:00", 1, 1)])
    with pytest.raises(ConflictError, match="ticks overlap"):
        loft.rename("OLD", "NEW", "2024-01-08")


@pytest.fixture
def delisted(loft):
    STEPS["old company"](loft)
    STEPS["delist"](loft)


def test_rows_after_a_delisting_are_refused_but_corrections_are_not(loft, delisted):
    with pytest.raises(ConflictError, match=r"reuse XYZ.*relist XYZ"):
        STEPS["new ticker"](loft)
    with pytest.raises(ConflictError, match="after its delisting"):
        write_ticks(loft, "XYZ", [("2022-06-09 15:00", 190, 1)])
    write(loft, "XYZ", {"2022-01-28": 13.5})
    assert closes(loft, "XYZ") == [12, 13.5]


def test_reuse_and_relist(loft, delisted):
    loft.reuse("XYZ")
    write(loft, "XYZ", {"2022-01-28": 13.5, "2022-06-09": 14})
    assert (closes(loft, DEAD), closes(loft, "XYZ")) == ([12, 13.5], [14])
    loft.relist(DEAD)
    assert (symbols(loft), closes(loft, "XYZ")) == (["XYZ"], [12, 13.5, 14])
    loft.delist("XYZ", "2022-06-09")
    loft.relist("XYZ")
    write(loft, "XYZ", {"2022-06-10": 15})
    assert closes(loft, "XYZ") == [12, 13.5, 14, 15]


def test_the_last_day_of_a_displaced_instrument_can_be_corrected(loft, delisted):
    loft.reuse("XYZ")
    with pytest.raises(ConflictError, match="has rows after"):
        loft.delist(DEAD, "2022-01-27")
    loft.delist(DEAD, "2022-01-31")
    write(loft, "XYZ", {"2022-01-31": 14})
    assert closes(loft, "XYZ@2022-01-31") == [12, 13, 14]


def test_actions_and_coverage_part_with_the_rows(loft):
    write(loft, "XYZ", {"2022-01-28": 13, "2022-06-08": 200, "2022-06-09": 100})
    loft.write_actions(pl.DataFrame({"symbol": "XYZ", "ex_date": day("2022-06-09"), "split": 2}))
    cover(loft, [("XYZ", "bars_1d", "2022-01-01", "2022-06-09", "fetched")])
    loft.delist("XYZ", "2022-01-28")
    assert closes(loft, None, adjust="all") == [13, 100, 100]
    assert loft.table("coverage").select("symbol", "end").rows() == [(DEAD, day("2022-01-28"))]


LISTINGS = [
    {"symbol": "XYZ", "name": "Second", "listed": "2022-06-09", "delisted": None},
    {"symbol": "XYZ", "name": "First", "listed": "2001-01-02", "delisted": "2022-01-28"},
]


@pytest.mark.parametrize("rows_first", [True, False])
@pytest.mark.parametrize(
    "parts", [[LISTINGS], [LISTINGS[:1], LISTINGS[1:]], [LISTINGS[1:], LISTINGS[:1]]]
)
def test_listing_spans_part_a_reused_ticker(loft, parts, rows_first):
    bars = {"2022-01-28": 13, "2022-06-09": 190}
    if rows_first:
        write(loft, "XYZ", bars)
    for part in parts:
        loft.write_instruments(part)
    write(loft, "XYZ", bars)
    assert (closes(loft, DEAD), closes(loft, "XYZ")) == ([13], [190])
    assert loft.table("instruments").sort("symbol").select("name", "listed", "delisted").rows() == [
        ("Second", day("2022-06-09"), None),
        ("First", day("2001-01-02"), day("2022-01-28")),
    ]
    assert loft.write_instruments(LISTINGS).version is None
    assert loft.write_instruments(loft.table("instruments")).version is None


def test_a_renamed_ticker_that_a_list_calls_delisted_lives_on(loft):
    write_run(loft, "FB", [1, 2, 3])
    loft.rename("FB", "META", "2024-06-05")
    assert "renamed" in str(loft.write_instruments([{"symbol": "FB", "delisted": "2024-06-04"}]))
    assert closes(loft, "META") == [1, 2, 3]


def test_facts_come_from_files_and_frames_and_nulls_say_nothing(loft, tmp_path):
    path = tmp_path / "facts [1].csv"
    path.write_text('Symbol,Name,calendar,tags,ceo\nNA,National,nyse,"a, b",x\n0700,,XHKG,,y\n')
    assert "not kept: ceo" in str(loft.write_instruments(path))
    frame = pd.DataFrame(
        {"name": [None, "Tencent"], "sector": "Any"}, pd.Index(["NA", "0700"], name="symbol")
    )
    loft.write_instruments(frame)
    facts = loft.table("instruments").select("symbol", "name", "calendar", "tags", "sector")
    assert sorted(facts.rows()) == [
        ("0700", "Tencent", "XHKG", None, "Any"),
        ("NA", "National", "XNYS", ["a", "b"], "Any"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("symbol,listed\nA,2024-01-02\nB,1/2/2024", "line 3: .* listed"),
        ("symbol,calendar\nA,XNYZ", "line 2: calendar 'XNYZ'"),
        ("symbol,listed,delisted\nA,2024-01-02,2023-01-02", "listed is after delisted"),
        ("symbol,name\n,x", "symbol is missing"),
        ("name\nx", "needs a column symbol"),
        ("", "is empty"),
        ("symbol,name\nA,x\nA,y", "A is described twice"),
    ],
)
def test_bad_facts_are_refused(loft, tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises((InputError, ConflictError), match=cause):
        loft.write_instruments(tmp_path / "a.csv")


def test_bad_arguments(loft):
    write_run(loft, "AAA", [1])
    with pytest.raises(UnknownSymbolError):
        loft.rename("AAB", "B", "2024-06-05")
    with pytest.raises(UsageError, match="not one day"):
        loft.delist("AAA", "2024")
    with pytest.raises(UsageError, match="not delisted"):
        loft.reuse("AAA")
    with pytest.raises(UsageError, match="not empty"):
        loft.rename("AAA", "", "2024-06-05")


def test_a_rename_leaves_behind_the_company_that_took_the_ticker_later(loft):
    write(loft, "FB", {"2022-06-08": 196, "2025-06-26": 40})
    write(loft, "KEPT", {"2022-06-08": 1, "2022-06-09": 2, "2025-06-26": 3})
    loft.rename("FB", "META", "2022-06-09")
    loft.rename("KEPT", "NEW", "2022-06-09")
    assert [closes(loft, symbol) for symbol in symbols(loft)] == [[40], [196], [1, 2, 3]]
    assert write(loft, "FB", {"2022-06-08": 196, "2025-06-26": 40}).version is None
    write(loft, "META", {"2022-06-09": 184})
    assert closes(loft, "META") == [196, 184]


def test_a_rename_puts_no_rows_after_a_delisting(loft):
    write_run(loft, "OLD", [1, 2, 3])
    loft.write_instruments([{"symbol": "NEW", "delisted": "2024-06-04"}])
    with pytest.raises(ConflictError, match="relist NEW"):
        loft.rename("OLD", "NEW", "2024-06-04")


def test_another_calendar_rebuilds_the_days_made_from_ticks(loft):
    # Paris trades from 07:00 to 15:30 UTC, and New York from 13:30 to 20:00.
    times = [f"2024-06-03T{clock}:00Z" for clock in ("08:00", "14:00", "19:00")]
    ticks = pl.DataFrame({"time": [*times, "2024-06-19T14:00:00Z"], "price": [1.0, 2, 3, 4]})
    loft.write_ticks(ticks, symbol="AAA", calendar="XPAR")
    assert loft.bars().select("open", "close").rows() == [(1, 2), (4, 4)]
    loft.write_instruments(pl.DataFrame({"symbol": ["AAA"], "calendar": ["XNYS"]}))
    assert loft.bars().select("open", "close").rows() == [(2, 3), (4, 4)]
    assert loft.table("bars_1d")["close"].to_list() == [3, 4]
    assert len(loft.bars(interval="1m")) == 4


def test_describing_a_mistyped_symbol_says_that_it_is_new(loft):
    write(loft, "AAPL", {"2022-01-27": 12})
    change = loft.write_instruments(pl.DataFrame({"symbol": ["APPL", "AAPL"], "type": "stock"}))
    assert change.notes == ["New to the store: APPL."]


def test_a_rename_does_not_join_two_instruments_that_trade_near_each_other(loft):
    write_run(loft, "ESZ3", [1800, 1801, 1802])
    write_run(loft, "ESH4", [1799.5, 1800.5, 1801.5])
    with pytest.raises(ConflictError, match="3 of the 3 closes"):
        loft.rename("ESZ3", "ESH4", "2024-06-10")


@pytest.mark.parametrize("current_tickers", [False, True])
def test_rows_written_again_after_a_rename_in_their_midst_change_nothing(loft, current_tickers):
    rows = {"2024-06-03": 1, "2024-06-04": 2, "2024-06-05": 3}
    write(loft, "FB", rows, current_tickers=current_tickers)
    loft.rename("FB", "META", "2024-06-05")
    assert write(loft, "FB", rows, current_tickers=current_tickers).version is None
    write(loft, "FB", {"2025-06-26": 40})
    assert write(loft, "FB", rows, current_tickers=current_tickers).version is None
