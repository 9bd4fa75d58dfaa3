"""CRSP's distributions, by its own definitions."""

import pytest

from tickloft import ImportFailedError

OLD = "PERMNO,date,PRC,VOL,CFACPR,DIVAMT"
NEW = "PERMNO,DlyCalDt,DlyPrc,DlyVol,DlyCumFacPr,DlyOrdDivAmt,DlyNonOrdDivAmt"


@pytest.mark.parametrize(
    ("header", "before", "on_the_day", "close", "volume"),
    [
        # A spin-off worth 20 shows in the amount and in the factor, and makes no new shares.
        (OLD, "1.25,", ["80,10,1,20"], 80, 10),
        (NEW, "1.25,0,0", ["80,10,1,0,20"], 80, 10),
        (OLD + ",DISTCD", "1.3,,", ["80,10,1,20,3763"], 100 / 1.3, 10),
        (OLD + ",CFACSHR", "2.5,,2", ["40,10,1,,1"], 40, 20),
        # A day has a row for each distribution.
        (OLD + ",DISTCD", "1,,", ["96,10,1,2,1232", "96,10,1,2,1272"], 96, 10),
        (OLD + ",DISTCD", "2,,", ["50,10,1,0,5523", "50,10,1,,"], 50, 20),
        (NEW, "1,0,0", ["90,10,1,1,9"], 90, 10),
        # Cash on a split's day is per old share, unless the returns say otherwise.
        (NEW, "2,0,0", ["49,10,1,2,0"], 49, 20),
        (OLD + ",RET,RETX", "2,,0,0", ["49,10,1,2,0,-0.02"], 49, 20),
        (OLD + ",RET,RETX", "2,,0,0", ["49,10,1,1,0,-0.02"], 49, 20),
        (OLD + ",RET,RETX", "1,,0,0", ["98,10,1,1,0,-0.02"] * 2, 98, 10),
        (OLD + ",RET,RETX", "1,,0,0", ["99,10,1,1,0,-0.01"] * 2, 99, 10),
        # The price paid in a merger is no dividend.
        (OLD + ",DISTCD,FACPR", "1,,,", ["100,10,1,100,3225,-1"], 100, 10),
    ],
)
def test_each_distribution_counts_once(loft, write, header, before, on_the_day, close, volume):
    lines = [header, f"1,20240603,100,10,{before}", *(f"1,20240604,{r}" for r in on_the_day)]
    loft.import_files(write("\n".join(lines)))
    bars = loft.bars(adjust="all")
    assert len(bars) == 2
    assert bars.select("close", "volume").row(0) == pytest.approx((close, volume))


@pytest.mark.parametrize(
    ("factor", "on_the_day"),
    [("1", "100,10,1,100"), ("2.5", "40,10,1,20")],
    ids=["a merger's payment", "a split and a spin-off"],
)
def test_a_payout_that_the_columns_do_not_explain_is_a_question(loft, write, factor, on_the_day):
    path = write(f"{OLD}\n1,20240603,100,10,{factor},\n1,20240604,{on_the_day}\n")
    with pytest.raises(ImportFailedError, match="2024-06-04 may be a dividend") as failed:
        loft.import_files(path)
    (error,) = failed.value.report.failures.values()
    loft.import_files(path, **error.choices[0].options)
    assert "dividend" in loft.table("actions")["kind"]


def test_a_day_is_repeated_across_blocks(read, tiny_blocks):
    days = [f"2024{month:02}{day:02}" for month in (1, 2) for day in range(1, 29)]
    rows = read(
        f"{OLD},DISTCD\n" + "".join(f"1,{d},9,1,1,1,{c}\n" for d in days for c in (1, 2, 3))
    )
    assert len(rows) == len(days)
    assert read.feed.actions["dividend"].to_list() == [3] * len(days)


@pytest.mark.parametrize(
    ("header", "volume"), [("PERMNO,date,PRC,VOL", 700), ("PERMNO,MthCalDt,MthPrc,MthVol", 7)]
)
def test_old_monthly_volume_counts_hundreds(read, header, volume):
    rows = read(header + "".join(f"\n1,2020-{day},5,7" for day in ("06-30", "07-31", "08-31")))
    assert rows["volume"].to_list() == [volume] * 3
