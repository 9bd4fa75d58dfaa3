import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from datetime import date

import pytest

from tests.builders import daily, trades, write_tar
from tickloft import ImportFailedError, UsageError

DAY_FIRST, MONTH_FIRST = {"date_format": "%d/%m/%Y"}, {"date_format": "%m/%d/%Y"}


@pytest.fixture
def file(tmp_path):
    def write(symbol, day="03/04/2024", header="Date,Close"):
        path = tmp_path / f"{symbol}.csv"
        path.write_text(f"{header}\n{day},5\n")
        return path

    return write


def day_of(loft, symbol):
    return loft.bars(symbol)["time"].item()


def test_a_question_keeps_its_choices_on_every_path(loft, file):
    paths = [file("A"), file("B"), file("C", header="Day,Close"), file("D", "2024-01-02")]
    with pytest.raises(ImportFailedError) as asked:
        loft.import_files(*paths)
    error = pickle.loads(pickle.dumps(asked.value))
    assert [choice.options for choice in error.choices] == [DAY_FIRST, MONTH_FIRST]
    assert [len(question.inputs) for question in error.report.questions] == [2, 1]
    assert all(each.choices == error.choices for each in error.report.failures.values())
    assert loft.preview(paths[0])[0].error.choices == error.choices


def test_an_answer_is_kept_for_files_with_that_header(loft, file):
    loft.import_files(file("A"), symbol="Z", replace=True, **DAY_FIRST)
    assert loft.answers().rows() == [("Date,Close", "date_format", '"%d/%m/%Y"', "Z")]
    assert loft.preview(file("B"))[0].first_rows["time"].item() == date(2024, 4, 3)
    report = loft.import_files(file("B"), file("C"))
    assert day_of(loft, "B") == day_of(loft, "C") == date(2024, 4, 3)
    assert "As answered for an earlier file" in str(report)
    with pytest.raises(ImportFailedError):
        loft.import_files(file("D", header="Day,Close"))


def test_an_answer_never_overrules_what_a_file_proves(loft, file):
    loft.import_files(file("A"), **DAY_FIRST)
    loft.import_files(file("B", "01/31/2024"), file("C", "2024-01-02"))
    assert (day_of(loft, "B"), day_of(loft, "C")) == (date(2024, 1, 31), date(2024, 1, 2))


def test_an_answer_can_be_changed_and_forgotten(loft, file):
    loft.import_files(file("A"), **DAY_FIRST)
    loft.import_files(file("B"), **MONTH_FIRST)
    assert loft.import_files(file("B"), **MONTH_FIRST).version is None
    loft.import_files(file("C"))
    assert day_of(loft, "C") == date(2024, 3, 4)
    with pytest.raises(UsageError, match="no answer"):
        loft.forget_answers("Date")
    loft.forget_answers("Date,Close")
    with pytest.raises(ImportFailedError):
        loft.import_files(file("D"))


@pytest.mark.parametrize(
    ("header", "rows", "named"),
    [
        ("date,close,currency", "2024-06-03,7,HRK\n2024-06-04,1,EUR\n2024-06-05,7,HRK", False),
        ("date,KO,PEP", "2024-06-03,1,2", True),
    ],
)
def test_an_answer_about_what_one_file_holds_is_not_reused(loft, file, header, rows, named):
    for symbol in "AB":
        path, options = file(symbol), {"symbol": symbol} if named else {}
        path.write_text(f"{header}\n{rows}\n")
        with pytest.raises(ImportFailedError) as asked:
            loft.import_files(path, **options)
        loft.import_files(path, **options | asked.value.choices[-1].options)


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(
    ("header", "first", "options", "second", "right"),
    [
        ("date,close", "2024-03-27,1234", {"price_scale": 0.01}, "2024-04-02,1240", 12.4),
        ("date,close,x", "2024-03-27,1,2", {"columns": {"close": "x"}}, "2024-04-02,3,4", 4),
        ("date,close", '2024-03-27,"1,234"', {"decimal": ","}, '2024-04-02,"1,240"', 1.24),
        ("date,close", "24/03/27,1", {"date_format": "%y/%m/%d"}, "24/04/02,2", 2),
        ("date,close", "03.01.2024,1", {"date_format": "%m.%d.%Y"}, "04.02.2024,2", 2),
        ("date,close", "27/03/67,1", {"date_format": "%d/%m/%Ey"}, "02/04/67,2", 2),
        ("date,close", "03/27/2024,1", {}, "04/02/2024,2", 2),
        ("date,close", '2024-03-27,"0,95"', {}, '2024-04-02,"1,005"', 1.005),
    ],
)
def test_a_top_up_is_read_like_its_series(
    loft, tmp_path, by_column, header, first, options, second, right
):
    path = tmp_path / ("prices.csv" if by_column else "A.csv")
    for row, given in ((first, options), (second, {})):
        path.write_text(f"{header},ticker\n{row},A\n" if by_column else f"{header}\n{row}\n")
        loft.import_files(path, **given)
    assert loft.bars("A").select("time", "close").row(-1) == (date(2024, 4, 2), right)


def test_a_scale_holds_for_its_own_series_while_that_lasts(loft, file):
    loft.import_files(file("A", "2024-01-02"), price_scale=0.01)
    loft.import_files(file("A", "2024-01-03"), file("B", "2024-01-03"))
    assert loft.bars()["close"].to_list() == [0.05, 0.05, 5]
    loft.delete("A")
    for day in ("2024-01-04", "2024-01-05"):
        loft.import_files(file("A", day))
    assert loft.bars("A")["close"].to_list() == [5, 5]


def test_picking_one_column_of_a_wide_file_does_not_hide_the_others_later(loft, tmp_path):
    path = tmp_path / "closes.csv"
    path.write_text("date,KO,PEP\n2024-06-03,1,2\n")
    loft.import_files(path, symbol="KO", columns={"close": "KO"})
    loft.import_files(path)
    assert loft.bars().select("symbol", "close").rows() == [("KO", 1), ("PEP", 2)]


def test_a_header_that_is_written_both_ways_answers_for_no_new_symbol(loft, file):
    loft.import_files(file("A"), **DAY_FIRST)
    loft.import_files(file("B", "01/31/2024"))
    loft.import_files(file("A", "04/05/2024"), file("B", "04/05/2024"))
    assert [loft.bars(each)["time"][-1] for each in "AB"] == [date(2024, 5, 4), date(2024, 4, 5)]
    with pytest.raises(ImportFailedError, match="day or the month"):
        loft.import_files(file("C"))


def test_the_options_of_a_file_that_failed_are_not_kept(loft, file):
    with pytest.raises(ImportFailedError):
        loft.import_files(file("A", "31/31/2024"), file("B", header="Day,Close"), **DAY_FIRST)
    assert loft.answers()["header"].to_list() == ["Day,Close"]


def test_only_must_name_an_input(loft, file):
    with pytest.raises(ImportFailedError, match=r"B\.csv: `only=` names it"):
        loft.import_files(file("A", "2024-01-02"), only=["B.csv"])
    assert loft.ls().is_empty()


def test_a_report_says_what_was_understood(loft):
    report = loft.write_ticks(trades((0, 1), (86_400, 2), symbol="BTCUSDT"))
    assert "\n2 trades of BTCUSDT, 2024-06-03 to 2024-06-04." in str(report)
    assert "\n1 daily bar of AAA, on 2024-06-03." in str(loft.write_bars(daily({3: 1})))


def test_a_worker_asks_about_one_day_of_an_archive(loft, tmp_path):
    loft.write_ticks(trades((0, 1), (10, 2), (20, 3)))
    rows = {3: "1717423205000,7,1\n1717423215000,8,1\n", 4: "1717509600000,9,1\n"}
    members = {f"2024-06-0{d}/AAA.csv.gz": f"timestamp,price,volume\n{rows[d]}" for d in rows}
    tar = write_tar(tmp_path / "ticks.tar", members)
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawning) as workers, pytest.raises(ImportFailedError) as asked:
        loft.import_files(tar, executor=workers)
    assert "`only=` confines" in str(asked.value)
    ((error, inputs),) = asked.value.report.questions
    loft.import_files(tar, only=inputs, **error.choices[0].options)
    assert loft.ticks()["price"].to_list() == [1, 7, 2, 8, 3, 9]


def test_an_answer_yields_where_it_would_make_months_of_days(loft, file):
    loft.import_files(file("A"), **DAY_FIRST)
    british, american = file("B", "03/06/2024,5\n04/06/2024"), file("C", "06/03/2024,5\n06/04/2024")
    with pytest.raises(ImportFailedError, match=r"C\.csv.*day or the month"):
        loft.import_files(british, american)
    assert loft.ls()["symbol"].to_list() == ["A", "B"]


def test_a_decimal_mark_answers_for_no_other_symbol(loft, tmp_path):
    for symbol, close in (("SAP", "1,234"), ("N225", "38,923")):
        (tmp_path / f"{symbol}.csv").write_text(f'Date,Close\n2024-06-03,"{close}"\n')
    loft.import_files(tmp_path / "SAP.csv", decimal=",")
    with pytest.raises(ImportFailedError, match="group thousands"):
        loft.import_files(tmp_path / "N225.csv")
