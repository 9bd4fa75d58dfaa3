"""The portfolio in Chromium. Every figure is worked out by hand."""

import polars as pl
import pytest

from tests.builders import daily, june
from tests.web.serving import Dashboard, number

expect = pytest.importorskip("playwright.sync_api").expect


def store(loft, currency, **closes):
    loft.write_bars(pl.concat(daily(days, name) for name, days in closes.items()), interval="1d")
    if currency:
        loft.write_instruments(pl.DataFrame({"symbol": list(closes), "currency": currency}))


def totals(board):
    board.settle()
    return {
        card.get_attribute("data-currency"): number(card.locator(".total").inner_text())
        for card in board.page.locator("[data-currency]:has(.total)").all()
    }


def saved(page):
    held = page.evaluate("JSON.parse(localStorage.holdings)")
    return {one["symbol"]: one["shares"] for one in held}


def test_one_total_and_its_history(board, desk):
    store(desk, "USD", YANKEE={4: 190, 5: 200, 6: 104, 7: 110})
    desk.write_actions(pl.DataFrame({"symbol": "YANKEE", "ex_date": [june(6)], "split": 2}))
    store(desk, "EUR", GAUL={5: 40, 7: 44})
    store(desk, "GBp", BRIT={5: 500, 6: 520, 7: 480})
    store(desk, None, EURUSD={5: 1.0, 6: 1.1, 7: 1.25}, USDGBP={5: 0.8, 6: 0.8, 7: 0.5})
    page = board.open(view="portfolio", currency="USD")
    for symbol, shares in {"YANKEE": 10, "GAUL": 5, "BRIT": 100}.items():
        board.hold(symbol, shares)
    assert totals(board) == {"USD": 1100, "EUR": 220, "GBP": 480}

    dollars = [1000 + 200 * 1.0 + 500 / 0.8, 1040 + 200 * 1.1 + 520 / 0.8, 1100 + 275 + 480 / 0.5]
    line = "document.getElementById('worth-plot').data[0]"
    assert page.evaluate(f"{line}.x") == ["2024-06-05", "2024-06-06", "2024-06-07"]
    assert page.evaluate(f"{line}.y") == pytest.approx(dollars)
    expect(page.locator("#worth-total")).to_have_text("2,335.00")
    assert number(page.inner_text("#worth-gain")) == 2335 - 1910
    page.locator("#worth-plot").press("ArrowLeft")
    assert board.fields("#worth-readout") == [{"time": "2024-06-06", "value": "1,910.00 USD"}]
    assert "+4.66% since 2024-06-05" in board.text("#worth-readout")

    page.select_option("#worth-currency", "EUR")
    expect(page.locator("#worth-total")).to_have_text("1,868.00")
    assert page.evaluate(f"{line}.y") == pytest.approx([1825, 1910 / 1.1, 2335 / 1.25])
    page.select_option("#worth-currency", "JPY")
    expect(page.locator("#worth-notes")).to_contain_text("USDJPY")
    assert number(page.inner_text("#worth-total")) is None


def test_a_holding_stays_with_a_dead_company_whose_ticker_is_reused(board, desk):
    store(desk, "USD", REUSED={3: 10, 4: 20}, HEIR={6: 300, 7: 303}, IDLE={-300: 5, -299: 50})
    page = board.open(view="portfolio")
    # Each is entered before the server has answered for the last, and HEIR by a double click.
    page.evaluate("""() => {
      const form = document.getElementById("holding-form");
      for (const symbol of ["REUSED", "HEIR", "HEIR", "IDLE"]) {
        [form.elements.symbol.value, form.elements.shares.value] = [symbol, 2];
        form.requestSubmit();
      }
      form.elements.symbol.value = "NEXT";
    }""")
    board.settle()
    assert saved(page) == {"REUSED": 2, "HEIR": 2, "IDLE": 2}
    assert page.get_by_label("Symbol", exact=True).input_value() == "NEXT"
    desk.delist("REUSED", june(4))
    desk.rename("HEIR", "REUSED", june(6))
    expect(page.locator("#holdings [data-field=symbol]")).to_have_text(
        ["REUSED", "IDLE stale", "REUSED@2024-06-04 delisted"]
    )
    assert board.column("#holdings", "value") == ["606.00", "100.00", "40.00"]
    assert list(map(number, board.column("#holdings", "change"))) == [1, None, None]
    expect(page.locator("[data-field=gain]")).to_have_text(["+6.00 on the day"] * 2)

    store(desk, "USD", EARLIER={3: 7, 4: 7}, LATER={5: 7, 6: 8})
    board.hold("LATER", 1)
    desk.rename("EARLIER", "LATER", june(5))  # which joins the two under the older one's key
    board.open(view="portfolio")
    assert totals(board) == {"USD": 606 + 100 + 40 + 8}


def test_a_later_split_multiplies_the_shares(board, desk):
    store(desk, "USD", DIVIDED={3: 200, 4: 100, 5: 100, 6: 25, 7: 26})
    splits = {"symbol": "DIVIDED", "ex_date": [june(4), june(6)], "split": [2, 4]}
    desk.write_actions(pl.DataFrame(splits))
    page = board.open(view="portfolio", held="10@2024-06-04::DIVIDED")
    board.click("Save it as mine")
    assert (totals(board), saved(page)) == ({"USD": 40 * 26}, {"DIVIDED": 10})
    expect(page.locator("#holdings")).to_contain_text("10 on 2024-06-04, since split 4-for-1")
    board.hold("DIVIDED", 1)
    assert (totals(board), saved(page)) == ({"USD": 41 * 26}, {"DIVIDED": 41})


def test_only_an_edit_changes_what_is_saved(board, desk):
    store(desk, "USD", **{name: {6: 10, 7: 10} for name in ("ONE", "TWO", "THREE", "FOUR")})
    page = board.open(view="portfolio")
    board.hold("ONE", 1)
    bookmark = page.get_attribute("#portfolio-link", "href")
    for view in ("Health", "Portfolio"):
        board.click(view)
    board.hold("TWO", 2)
    page.go_back()
    page.go_back()
    board.hold("THREE", 3)
    with page.context.new_page() as tab:
        other = Dashboard(tab, board.url)
        other.open(view="portfolio")
        other.hold("FOUR", 4)
    page.bring_to_front()
    board.hold("ONE", 4)
    everything = {"ONE": 5, "TWO": 2, "THREE": 3, "FOUR": 4}
    assert (saved(page), totals(board)) == (everything, {"USD": 140})

    page.goto(f"{board.url}/{bookmark}")
    assert (totals(board), saved(page)) == ({"USD": 10}, everything)
    board.go(view="portfolio", hold="7::TWO")  # as release 0.1 spelt its addresses
    assert (totals(board), saved(page)) == ({"USD": 70}, everything)
    board.click("Show mine")
    assert totals(board) == {"USD": 140}


def test_a_count_changes_once_and_only_when_confirmed(board, desk):
    store(desk, "USD", TYPED={5: 9, 6: 10}, NEXT={6: 1, 7: 1})
    page = board.open(view="portfolio")
    page.get_by_label("Symbol", exact=True).fill("TYPED")
    page.get_by_label("Shares", exact=True).fill("10")
    page.get_by_role("button", name="Add holding").dblclick()
    count = page.get_by_label("Shares of TYPED")
    expect(count).to_have_value("10")
    board.hold("NEXT", 1)
    count.fill("")
    count.press("Tab")
    expect(count).to_have_value("10")

    count.fill("2")
    store(desk, None, TYPED={7: 11})
    expect(page.locator("#worth-total")).to_have_text("111.00")
    assert saved(page) == {"TYPED": 10, "NEXT": 1}
    page.keyboard.type("5\n")
    expect(page.locator("#worth-total")).to_have_text("276.00")

    page.get_by_label("Remove TYPED").press("Enter")
    expect(count).to_have_count(0)
    expect(page.get_by_role("button", name="Undo")).to_be_focused()
    board.hold("typed", 1)
    expect(page.get_by_role("alert")).to_contain_text("did you mean TYPED")


def test_a_stated_currency_has_no_case_and_can_be_corrected(board, desk):
    store(desk, None, LOWER={6: 1, 7: 2}, UPPER={6: 1, 7: 30})
    page = board.open(view="portfolio")
    for symbol, code in (("LOWER", "usd"), ("UPPER", "USD")):
        board.hold(symbol, 1)
        page.fill("#stated", code)
        board.click("Set currency")
        board.settle()
    assert totals(board) == {"USD": 32}
    page.get_by_label("Currency of UPPER").fill("chf")
    page.keyboard.press("Enter")
    assert totals(board) == {"USD": 2, "CHF": 30}


def test_a_link_of_an_earlier_release_still_opens(board, desk):
    store(desk, "USD", LINKED={6: 9, 7: 9})
    board.open(view="portfolio", held="10@2024-06-07_1d_2024-06-06_9_9::LINKED")
    assert totals(board) == {"USD": 90}
