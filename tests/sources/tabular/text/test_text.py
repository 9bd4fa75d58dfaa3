"""Numbers, text and the shapes that CSV files come in."""

from datetime import date, timedelta

import polars as pl
import pytest

from tests.sources.tabular.helpers import HEADER, daily, outcomes
from tickloft import ImportFailedError, InputError
from tickloft.sources.tabular import ReadOptions, read_bytes

TICKERS = ["NA", "NULL", "TRUE", "0700", "700", "NAN", "null"]
PLAIN = HEADER + daily(3)


def column(name, *cells, separator=","):
    days = (date(2024, 1, 1) + timedelta(days=n) for n in range(len(cells)))
    rows = [("date", "open", name) if name == "close" else ("date", "close", name)]
    rows += [(str(day), "1", f'"{cell}"') for day, cell in zip(days, cells, strict=True)]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$1,234.50", "(2.5)", "-$3", "\u22124", "1'234.5"], [1234.5, -2.5, -3, -4, 1234.5]),
        (["1.1K", "8.2M", "3B", "1e3"], [1100, 8_200_000, 3e9, 1000]),
        (["1.234,5", "1\u00a0234,5 €", "7,25", "1.234"], [1234.5, 1234.5, 7.25, 1234]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1,234", "1,012,345"], [1234, 1012345]),
        (["1.234", "0", "-5"], [1.234, 0, -5]),
        (["n/a", "-", "NaN", "null", "", "2"], [None] * 5 + [2]),
    ],
)
def test_numbers(read, cells, numbers):
    assert read(column("close", *cells))["close"].to_list() == numbers


@pytest.mark.parametrize(
    "cell", ["about 5", "inf", "#DIV/0!", "12,5", "1.2.3", "5%", "1_000", "(5"]
)
def test_a_cell_that_is_no_number_names_its_line(read, cell):
    with pytest.raises(InputError, match=r"KO\.csv, line 4: close .* is not a number"):
        read(column("close", "1.5", "2.5", cell))


def test_doubtful_decimal_mark_is_asked_for(read):
    text = column("close", "1,234", "1,235", separator=";")
    with pytest.raises(InputError, match="`decimal="):
        read(text)
    assert read(text, decimal=",")["close"][0] == 1.234
    assert read(text, decimal=".")["close"][0] == 1234


def test_another_column_may_reveal_the_decimal_mark(read):
    assert read('date,close,change\n2024-01-02,141.264,"0,24%"\n')["close"][0] == 141264


@pytest.mark.parametrize(
    ("cells", "kept"),
    [
        (["1", "2.5", "", "-"], [1.0, 2.5, None, None]),
        (["1,234,567", "5"], [1234567.0, 5.0]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["007", "1"], ["007", "1"]),
        (["1", "x"], ["1", "x"]),
        (["True", "false", ""], [True, False, None]),
        (["true", "1"], ["true", "1"]),
        (["NA", "NA"], ["NA", "NA"]),
        (["123456789012345678901", "1"], ["123456789012345678901", "1"]),
        (["'=1+1", "'tis"], ["=1+1", "'tis"]),
    ],
)
def test_unknown_columns_lose_nothing(read, cells, kept):
    found = read(column("Note", *cells))["note"].to_list()
    assert [(type(each), each) for each in found] == [(type(each), each) for each in kept]


def test_odd_column_names(loft, write):
    loft.import_files(
        write(",date,close,*,^a$,_x,X,Unnamed: 0,_line\n0,2024-01-02,1,2,3,4,5,0,6\n")
    )
    row = loft.bars().row(0, named=True)
    assert {n: row[n] for n in list(row)[7:]} == {"*_": 2, "^a$_": 3, "x": 4, "x_2": 5, "line": 6}


def test_two_columns_for_one_price_need_a_choice(read):
    text = "date,Close,Close\n2024-01-02,1,2\n"
    with pytest.raises(InputError, match='"close": 2'):
        read(text)
    assert read(text, columns={"close": "3"}).select("close", "close_2").row(0) == (2, 1)


def test_columns_with_names_of_their_own(read):
    text = "Report\nWhen;Worth\n2024-01-02;1,5\n"
    with pytest.raises(InputError, match="The close is column 2, 'Worth'"):
        read(text)
    assert read(text, columns={"time": "When", "close": "Worth"})["close"][0] == 1.5


@pytest.mark.parametrize("together", [True, False])
def test_tickers_are_never_values(loft, write, together):
    rows = [f"2024-01-02,{ticker},{n}\n" for n, ticker in enumerate(TICKERS)]
    groups = [rows] if together else [[row] for row in rows]
    for n, group in enumerate(groups):
        loft.import_files(write("date,symbol,close\n" + "".join(group), f"file{n}.csv"))
    assert dict(loft.bars().select("symbol", "close").rows()) == {
        t: n for n, t in enumerate(TICKERS)
    }


def test_tickers_in_file_names_are_never_values(write):
    found = outcomes([write(PLAIN, f"{ticker}.csv") for ticker in TICKERS[:-1]])
    assert [rows["symbol"][0] for _, rows in found.values()] == TICKERS[:-1]


def test_archive_member_with_short_names():
    data = b"c,x,t,v,p,note\n1_24,P,1710513005250,2,1.5,a\n020,07,1710513005251,3,1.6,b\n"
    (rows,) = read_bytes(data, "a.tar:2024-03-15/NA.csv.gz", ReadOptions()).chunks
    assert rows.select("symbol", "price", "size", "conditions", "exchange", "note").rows() == [
        ("NA", 1.5, 2, "1_24", "P", "a"),
        ("NA", 1.6, 3, "020", "07", "b"),
    ]
    assert read_bytes(b"timestamp,price,volume\n", "A.csv", ReadOptions()) is None
    assert read_bytes(b"", "A.csv", ReadOptions()) is None


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\r\r\n"),
        PLAIN.replace("\n", "\n\n  \n"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "|"),
        PLAIN.replace(",", " "),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", ", ").replace("10.5", '"10.5"'),
        HEADER + daily(3).replace("\n", ",\n"),
        "sep=,\nPrices of 2024, close to final\n\n" + PLAIN + ",,,,,\n",
        HEADER + ",USD,USD,USD,USD,USD\n" + daily(3),
        HEADER + ",-,-,-,-,-\n" + daily(3),
        PLAIN + "Downloaded from a vendor as of today\n",
        PLAIN.replace("\n2024-01-02", f"\n{HEADER}2024-01-02"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("close", "Clôture").encode("cp1252"),
    ],
)
def test_ways_of_saving_one_table(read, data):
    rows = read(data)
    assert rows.select("symbol", "close", "volume").rows() == [
        ("KO", 10.5 + n, 100) for n in range(3)
    ]


def test_a_few_accents_are_read_as_utf_8(read):
    assert read(column("note", "Guë Nötâ-Saçröbü", *"ab" * 40))["note"][0] == "Guë Nötâ-Saçröbü"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2024-01-09,10,11,9,1", "5 cells where 6"),
        ("2024-01-09,1,010,1,011,1,009,1,010,5", "10 cells where 6"),
        ("2024-01-0", "1 cells where 6"),
        (",10,11,9,10,5", "the time is missing"),
        ('2024-01-09,"10"1,11,9,10,5', "quotes"),
    ],
)
def test_bad_rows_fail_the_file_or_are_counted(read, row, cause):
    text = f"{HEADER}\n{daily(2)}{row}\n2024-01-03,null,null,null,null,null\n"
    with pytest.raises(InputError, match=f"line 5: .*{cause}"):
        read(text)
    assert len(read(text, skip_bad_rows=True)) == 2
    assert read.feed.skipped == {0: 2}
    assert "line 5" in read.feed.notes[0]


def test_lines_are_true_past_titles_blanks_and_quoted_breaks(read):
    rows = read('Title\n\ndate,close,note\n2024-01-02,1,"a\nb"\n\n2024-01-03,2,5" disk\n')
    assert rows.select("_line", "note").rows() == [(4, "a\nb"), (7, '5" disk')]


@pytest.mark.parametrize("junk", ["a,b,c,d,e,f\n", "not a row\n"])
def test_junk_is_a_bad_row_at_either_end(read, junk):
    with pytest.raises(InputError, match="line 2: "):
        read(HEADER + junk + daily(2))
    with pytest.raises(InputError, match="line 4: "):
        read(HEADER + daily(2) + junk)


def test_table_of_tickers_is_not_taken_for_one_bar(read):
    with pytest.raises(InputError, match="`columns="):
        read("Date,C,LOW,V\n2024-01-02,1,2,3\n")


def test_quote_that_is_never_closed(read):
    with pytest.raises(InputError, match="line 3: a quote is not closed"):
        read(HEADER + daily(1) + '2024-02-01,1,1,1,1,"\n' + daily(2), skip_bad_rows=True)


def test_where_counts_what_it_leaves_out(read):
    rows = read("date,close,feed\n2024-01-02,x,1\n2024-01-02,2,2\n", where={"Feed": "2"})
    assert (rows["close"].to_list(), read.feed.skipped) == ([2], {0: 1})
    with pytest.raises(InputError, match="`where=` names 'nope'"):
        read(PLAIN, where={"nope": "2"})


def test_streamed_file_is_settled_as_a_whole(read, tiny_blocks):
    days = [date(2024, 1, day) for day in range(1, 14)]
    rows = [
        f'{day:%d/%m/%Y},{symbol},1.5,{n},"a\nb"\n'
        for n, day in enumerate(days)
        for symbol in "ABCDEF"
    ]
    rows[-1] = rows[-1].replace(",12,", ",012,")
    found = read("date,symbol,close,code,note\n" + "".join(rows))
    assert found["time"].unique().sort().to_list() == days
    assert (found["code"].dtype, found["code"][-1]) == (pl.String, "012")
    assert found["_line"].to_list() == list(range(2, 2 + 2 * len(rows), 2))


def test_bad_row_late_in_a_streamed_file_stores_nothing(loft, write, tiny_blocks):
    loft.import_files(write(PLAIN, "A.csv"))
    with pytest.raises(ImportFailedError, match=r"line 102: close 'x'"):
        loft.import_files(write(HEADER + daily(100) + "2025-01-01,1,1,1,x,1\n"))
    assert set(loft.bars()["symbol"]) == {"A"}


def test_streamed_file_whose_bars_get_shorter(write, tiny_blocks):
    path = write(HEADER + daily(40, step=7) + daily(40, date(2025, 1, 1)))
    with pytest.raises(InputError, match="look like 1d, and earlier ones like 1w"):
        outcomes([path])


@pytest.mark.parametrize(
    ("text", "mark", "closes"),
    [
        ("Datum\tSchluss\n13.06.2024\t18.266\n14.06.2024\t18.002", ",", [18266, 18002]),
        ("Datum,Schluss\n2024-06-13,1.089", ".", [1.089]),
        ("Datum;Schluss\n14.03.2024;38,807", ".", [38807]),
        ("Date,Close\n2024-06-13,995\n2024-06-14,1.005", ",", [995, 1005]),
        ("Date,Close,Volume\n2024-06-13,10.150,850.300", ",", [10150]),
    ],
)
def test_a_mark_that_may_group_thousands_is_a_question(read, text, mark, closes):
    with pytest.raises(InputError, match="decimal or group thousands"):
        read(text)
    assert read(text, decimal=mark)["close"].to_list() == closes


@pytest.mark.parametrize(
    ("text", "closes"),
    [
        ("Date,Close,Volume\n2024-06-13,148.325,500\n2024-06-14,149,12000", [148.325, 149]),
        ("Date,Close,Volume\n2024-06-13,148.325,0.512", [148.325]),
        ("Datum,Schluss\n2024-06-13,1.089\n2024-06-14,1.09", [1.089, 1.09]),
        ("Datum;Schluss;Volumen\n03.04.2024;9,505;12345", [9.505]),
    ],
)
def test_ordinary_prices_of_three_decimals(read, text, closes):
    assert read(text)["close"].to_list() == closes


def test_one_of_many_files_may_group_thousands(write):
    texts = {"A": "2024-06-13,60.25", "B": "2024-06-13,995\n2024-06-14,1.005"}
    found = outcomes([write(f"Date,Close\n{texts[name]}\n", f"{name}.csv") for name in texts])
    assert [isinstance(each, str) for each in found.values()] == [False, True]


def test_a_proven_point_between_semicolons_is_kept(loft, write):
    for line in ("2024-04-03;9.51", "2024-04-04;9.505"):
        loft.import_files(write(f"Date;Close\n{line}\n"))
    assert loft.bars()["close"].to_list() == [9.51, 9.505]
