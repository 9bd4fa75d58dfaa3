"""Small files are parsed together, and must come out as they would alone."""

from datetime import date

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.tabular.helpers import HEADER, daily, outcomes
from tickloft.sources.tabular import ReadOptions, read_files

BODIES = [
    daily(5),
    daily(3).rstrip(),
    "\n" + daily(3) + "\n\n",
    daily(4, step=7),
    daily(2) + "2024-01-03,null,null,null,null,null\n",
    daily(2) + "2024-01-03,1,1,1,oops,1\n",
    daily(2) + "2024-01-03,1,1,1\n",
    '2024-01-03,1,1,1,"1\n',
    "",
    "12/01/2024,1,1,1,1,1\n13/01/2024,1,1,1,1,1\n",
    "01/12/2024,1,1,1,1,1\n01/13/2024,1,1,1,1,1\n",
    "01/02/2024,1,1,1,1,1\n02/02/2024,1,1,1,1,1\n",
    "1704205800,1,1,1,1,1\n1704205860,1,1,1,1,1\n",
    "1704205800000,1,1,1,1,1\n1704205860000,1,1,1,1,1\n",
    "1704205800000,1,1,1,1,1\n1704206100000,1,1,1,1,1\n",
    "2024-01-02 00:00:00+09:00,1,1,1,1,1\n",
    "2024-01-02 14:30,1,1,1,1,1\n2024-01-02 14:31,1,1,1,1,1\n",
    '2024-01-02,1,1,1,"1,5",1\n',
    "2024-01-02,1,1,1,1.234,1\n",
    '2024-01-02,1,1,1,"1,234",1\n',
    "2024-01-02,1,1,1,1,007\n",
    "2024-01-02,null,null,null,null,\n",
]


def summary(outcome):
    if isinstance(outcome, str):
        return outcome
    feed, rows = outcome
    return (feed.shape, rows.drop("_source").to_dicts()) if len(rows) else None


@settings(max_examples=120)
@given(st.lists(st.sampled_from(BODIES), min_size=2, max_size=4), st.booleans(), st.booleans())
def test_joined_files_read_as_they_do_alone(tmp_path_factory, bodies, unknown_column, skip):
    folder = tmp_path_factory.mktemp("files")
    paths = [folder / f"S{n}.csv" for n in range(len(bodies))]
    for path, body in zip(paths, bodies, strict=True):
        path.write_text(HEADER.replace("volume", "lot" if unknown_column else "volume") + body)
    options = {"tz": "Europe/Paris", "skip_bad_rows": skip}
    together = outcomes(paths, **options)
    assert list(together) == list(map(str, paths))
    for path in paths:
        alone = outcomes([path], **options)
        assert summary(together[str(path)]) == summary(alone[str(path)])


def test_files_alike_make_one_feed(write):
    paths = [write(HEADER + daily(3) + "2024-02-01,,,,,\n" * n, f"S{n}.csv") for n in range(3)]
    counted = []
    (feed,) = read_files(paths, ReadOptions(), counted.append)
    assert feed.names == list(map(str, paths))
    assert feed.skipped == {1: 1, 2: 2}
    assert sum(counted) == sum(path.stat().st_size for path in paths)


def test_yfinance_files_are_joined_under_their_own_tickers(write):
    text = "Price,Close,Volume\nTicker,{0},{0}\nDate,,\n2024-01-02,1,2\n"
    paths = [write(text.format(ticker), f"file{n}.csv") for n, ticker in enumerate(["KO", "^GSPC"])]
    (feed,) = read_files(paths, ReadOptions())
    assert feed.chunks[0].select("symbol", "time").rows() == [
        ("KO", date(2024, 1, 2)),
        ("^GSPC", date(2024, 1, 2)),
    ]
