"""Figures that are easy to get wrong, and entries that are easy to lose, in every browser."""

import io
import json
import time
from datetime import date

import httpx
import polars as pl
import pytest

import tickloft
from tests.builders import daily, june
from tests.sources.vendors.conftest import market, serve  # noqa: F401
from tests.web.serving import number, serving
from tickloft.errors import ImportFailedError, SyncFailedError

WEEKDAYS = [day for day in range(-1950, 8) if june(day).weekday() < 5]
STOCKS = {"UP": 1.5, "FLAT": 1, "DOWN": 0.49}  # what each has grown by in its last five days


@pytest.fixture(scope="module")
def _served(tmp_path_factory):
    loft = tickloft.open(tmp_path_factory.mktemp("figures") / "loft")
    rows = [
        daily({day: 3000 + day for day in WEEKDAYS}, "OLD"),
        daily({day: 50 + day / 100 for day in WEEKDAYS if day >= -1000}, "YOUNG"),
        daily({-400: 5, -399: 6}, "ENDED"),
        daily({day: 1 if day < 3 else 60 for day in WEEKDAYS[-30:]}, "LEAP"),
        daily(dict.fromkeys(WEEKDAYS[-60:], 40), "SPLIT"),
        daily({5: 100, 6: 110}, "YANKEE"),  # shut on the 7th
        daily({5: 40, 6: 42, 7: 45}, "GAUL"),
        daily({5: 1, 6: 1.1, 7: 1.25}, "EURUSD"),
        daily({3: 10, 4: 10, 5: 10}, "ESM", volume=[9.0, 1, 1]),
        daily({3: 20, 4: 20, 5: 20, 7: 22}, "ESU", volume=[1.0, 9, 9, 9]),
        daily({3: 30, 7: 30}, "ESZ", volume=0.0),
    ]
    for name, growth in STOCKS.items():
        last = 10 if name == "DOWN" else 7  # one more day than any other symbol has
        days = [*WEEKDAYS[-30:], 10][: 31 if last == 10 else 30]
        rows.append(daily({day: 100 * (growth if day > 4 else 1) for day in days}, name))
    loft.write_bars(pl.concat(rows).filter(pl.col("time") != date(2024, 5, 27)), interval="1d")
    facts = [{"symbol": name, "tags": ["Stock"], "sector": "Tech"} for name in [*STOCKS, "SPLIT"]]
    facts += [{"symbol": "YANKEE", "currency": "USD"}, {"symbol": "GAUL", "currency": "EUR"}]
    expiries = {"ESM": june(5), "ESU": date(2099, 9, 18), "ESZ": date(2099, 12, 18)}
    for name, expiry in expiries.items():
        facts.append({"symbol": name, "root": "ES", "expiry": expiry, "calendar": "XNYS"})
    loft.write_instruments(pl.DataFrame(facts, infer_schema_length=None))
    loft.write_actions(pl.DataFrame({"symbol": "SPLIT", "ex_date": [june(-20)], "split": 4}))
    loft.write_members("TOP", pl.DataFrame({"symbol": [*STOCKS, "NONE"], "added": june(-99)}))
    with serving(loft) as url:
        yield loft, url


@pytest.fixture
def store(_served, anywhere):
    loft, anywhere.url = _served
    return loft


def listed(board, name="symbol"):
    board.settle()
    return [text.split()[0] for text in board.column("#market-rows", name)]


def test_a_comparison_has_one_figure_at_any_interval(anywhere, store):
    # Five years begin on a Saturday, and YOUNG on a Friday, two days into its month and late in
    # its week.
    right = [100 * (3007 / (3000 - 1820) - 1), 100 * (50.07 / (50 - 9.98) - 1)]
    anywhere.visit(symbols=["OLD", "YOUNG"], range="5y")
    for interval in ("auto", "1d", "1mo"):
        anywhere.go(symbols=["OLD", "YOUNG"], range="5y", interval=interval)
        shown = anywhere.fields("#readout [data-symbol]")
        assert [number(one["change"]) for one in shown] == pytest.approx(right, abs=0.005)
        drawn = [anywhere.trace(f"prices {at}")["y"][-1] - 100 for at in (0, 1)]
        assert drawn == pytest.approx(right)
        assert anywhere.text('#readout [data-symbol="YOUNG"]').endswith(f"since {june(-998)}")


def test_a_chart_gives_true_reasons(anywhere, store):
    anywhere.visit(symbols=["OLD", "ENDED"], range="1mo")
    assert "ENDED has no bars in this range" in anywhere.text("#chart-notes")

    anywhere.go(symbols="YOUNG", start="2020-01-01", end="2020-06-30")
    assert "no bars of YOUNG in the range asked for" in anywhere.text("#chart-notes")

    anywhere.go(symbols="LEAP", log=1, features=["bb_upper(20,2)", "bb_lower(20,2)"])
    assert store.features("bb_lower(20,2)", "LEAP")["bb_lower(20,2)"].min() < 0
    assert (anywhere.layout("yaxis.type"), "zero" in anywhere.text("#chart-notes")) == (
        "log",
        False,
    )
    floor = 10 ** anywhere.layout("yaxis.range")[0]
    assert anywhere.trace("feature 1")["y"][-1] == pytest.approx(floor)

    anywhere.go(symbols="LEAP", features=[f"sma({bars})" for bars in range(2, 15)])
    assert anywhere.trace("feature 11") and "features: sma(14)" in anywhere.text("#chart-notes")


def test_a_contradicted_split_marks_its_symbol_and_spares_the_others(anywhere, store):
    anywhere.visit(symbols=["SPLIT", "UP"])
    assert "SPLIT is not drawn" in anywhere.text("#faults") and "no step" in anywhere.text(
        "#faults"
    )
    assert anywhere.trace("prices 1")["y"][-1] == 150
    anywhere.go(view="market", tag="Stock", order="symbol", columns="sma(3)")
    assert anywhere.column("#market-rows", "feature sma(3)")[1:] == ["100", "\N{EN DASH}", "150"]
    badge = """document.querySelector('[data-symbol="SPLIT"] .badge.down').title"""
    assert "no step" in anywhere.page.evaluate(badge)
    assert listed(anywhere, "close")[2] == "40.00"


def test_ranks_compare_down_the_column_whichever_day_each_row_has(anywhere, store):
    anywhere.visit(view="market", index="TOP", order="symbol", columns="rank(ret(10))")
    assert listed(anywhere) == ["DOWN", "FLAT", "UP"]
    assert listed(anywhere, "feature rank(ret(10))") == ["0.3333", "0.6667", "1.0000"]
    assert "TOP on 2024-06-07: 1 of 4 have no prices (NONE)" in anywhere.text("#market-note")


def test_a_screen_is_counted_kept_in_the_address_and_saved_as_shown(anywhere, store):
    anywhere.open(view="market", tag="Stock", order="-close", columns="ret(10)")
    for condition in ("sma(2) > 50", "nope(1) > 2", "ret(10)"):
        anywhere.enter("#where-form input", condition)
    assert listed(anywhere) == ["UP", "FLAT"]
    assert anywhere.text("#market-note").startswith("2 of 4 instruments")
    assert "1 have no value to judge by (SPLIT)" in anywhere.text("#market-note")
    notices = anywhere.text("#market-notices")
    assert "no function nope" in notices and "ret(10) is no condition" in notices
    assert anywhere.state["where"] == ["sma(2) > 50", "nope(1) > 2", "ret(10)"]

    anywhere.tap('th[data-key="feature ret(10)"] button')
    anywhere.tap('th[data-key="feature ret(10)"] button')
    anywhere.open(**anywhere.state)
    link = anywhere.page.evaluate("document.getElementById('market-download').href")
    saved = pl.read_csv(io.BytesIO(httpx.get(link, trust_env=False).content))
    assert saved["symbol"].to_list() == listed(anywhere) == ["FLAT", "UP"]
    assert saved["ret(10)"].to_list() == [*map(number, listed(anywhere, "feature ret(10)"))]
    assert listed(anywhere, "sector") == ["Tech", "Tech"]


def test_a_continuous_future_is_found_and_marks_its_own_rolls_and_holes(anywhere, store):
    anywhere.visit(view="market", text="ES", order="symbol")
    shown = anywhere.column("#market-rows", "symbol")
    assert shown[:2] == ["ES.v.0 ESU", "ESM expired"]
    anywhere.enter("#search", "es volume")
    anywhere.until(lambda: "holds ESU" in anywhere.text("#summary"))
    anywhere.settle()
    marks = anywhere.trace("marks")
    assert list(zip(marks["x"], marks["text"], strict=True)) == [(2, "R"), (2.5, "G")]
    assert anywhere.fields("#readout")[0]["contract"] == "ESU"
    assert store.chart("ES.v.0").contracts["end"].max() == june(7)  # and not the expiry in 2099


def test_the_day_s_gain_is_the_change_of_the_total_when_one_market_is_shut(anywhere, store):
    anywhere.open(view="portfolio", held=["10::YANKEE", "5::GAUL"], currency="EUR")
    total, before = 1100 / 1.25 + 5 * 45, 1100 / 1.1 + 5 * 42
    assert number(anywhere.text("#worth-total")) == total
    assert number(anywhere.text("#worth-gain")) == pytest.approx(total - before)


def held(board):
    board.settle()
    saved = json.loads(board.page.evaluate("localStorage.holdings"))
    return {one["instrument"]: one["shares"] for one in saved}


def test_a_slip_of_the_hand_loses_no_holding(anywhere, store):
    everything = {"UP": 3, "FLAT": 2, "LEAP": 1}
    anywhere.open(view="portfolio", held=[f"{n}:USD:{name}" for name, n in everything.items()])
    anywhere.tap("#linked-save")
    anywhere.tap('[aria-label="Remove UP"]', times=2)
    assert held(anywhere) == {"FLAT": 2, "LEAP": 1}
    anywhere.tap("#undo button")
    assert held(anywhere) == everything

    anywhere.page.evaluate("""document.querySelector('[aria-label="Remove FLAT"]').focus()""")
    anywhere.page.keyboard.press("Enter")
    flags = {"key": "Enter", "repeat": True, "bubbles": True, "cancelable": True}
    repeat = "(flags) => document.activeElement.dispatchEvent(new KeyboardEvent('keydown', flags))"
    assert anywhere.page.evaluate(repeat, flags) is False  # a held key presses nothing more
    assert held(anywhere) == {"UP": 3, "LEAP": 1}
    anywhere.page.keyboard.press("Enter")  # on Undo, which has the focus
    assert held(anywhere) == everything

    anywhere.enter('[aria-label="Shares of UP"]', "1,5")
    assert "1,5 was not saved" in anywhere.text("#alert")
    anywhere.enter("#holding-form [name=symbol]", "OLD")
    anywhere.enter("#holding-form [name=shares]", "1,5")
    assert held(anywhere) == everything
    anywhere.enter("#holding-form [name=shares]", "1.5")
    assert held(anywhere) == everything | {"OLD": 1.5}


def test_a_deleted_holding_keeps_its_last_name_and_comes_back_when_told(anywhere, store):
    store.write_bars(daily({5: 7, 6: 8}, "MOCK"))
    anywhere.open(view="portfolio", held="10:USD:MOCK")
    anywhere.tap("#linked-save")
    store.rename("MOCK", "SOUP", june(6))
    store.delist("SOUP", june(20))  # after the store's last bar
    anywhere.until(lambda: "SOUP delisted" in anywhere.text("#holdings"))
    store.delete("SOUP")
    store.write_bars(daily({5: 900, 6: 900}, "MOCK"))
    anywhere.open(view="portfolio")
    assert "SOUP was deleted" in anywhere.text("#holdings")
    assert "same company" not in anywhere.text("#holdings")
    store.write_bars(daily({5: 7, 6: 8}, "SOUP"))
    anywhere.until(lambda: "It is the same company" in anywhere.text("#holdings"))
    anywhere.tap("#holdings .muted .link")
    assert number(anywhere.text("#worth-total")) == 80


def test_health_shows_the_newest_failure_and_drops_a_mended_one(
    anywhere,
    loft,
    market,  # noqa: F811
    serve,  # noqa: F811
    tmp_path,
):
    def sync(*symbols):
        job = (
            '[[sync]]\nvendor = "tiingo"\nsymbols = ["{}"]\nstart = 2024-06-03\nend = 2024-06-07\n'
        )
        jobs = "".join(map(job.format, symbols))
        (tmp_path / "jobs.toml").write_text(f'[plans]\ntiingo = "9999/second"\n{jobs}')
        loft.sync(settings=tmp_path / "jobs.toml")

    serve("tiingo")
    with pytest.raises(SyncFailedError):
        sync("NO", "NONE", "AAA")
    (tmp_path / "spoilt.csv").write_text("symbol,date,close\nAAA,someday,1\n")
    with pytest.raises(ImportFailedError):
        loft.import_files(tmp_path / "spoilt.csv")
    with serving(loft) as anywhere.url:
        anywhere.open()
        assert "spoilt.csv" in anywhere.text("#empty-failure")
        assert sorted(anywhere.column("#failed-syncs", "name")) == ["AAA", "NO", "NONE"]

        # All that a killed import leaves is its last word on its progress.
        note = {"label": "import big.csv", "seen": time.time() - 60}
        (loft.path / "activity" / "killed.json").write_text(json.dumps(note))
        market.add("AAA")
        sync("AAA")
        anywhere.open(view="health")
        assert anywhere.text("#failed-syncs") == ""
        killed = anywhere.fields("#failed-imports tbody tr")[-1]
        assert (killed["source"], "was killed" in killed["reason"]) == ("import big.csv", True)
