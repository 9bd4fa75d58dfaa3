"""Reads numbers as people write them, and settles the types of unknown columns."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

import polars as pl

from tickloft.errors import Answer
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.columns.names import implies_day_first, role_of
from tickloft.sources.tabular.table import RawTable, alike, cell, show

_MISSING = ["", "null", "nan", "n/a", "na", "#n/a", "#na", "none", "<na>", "nat", r"\n", "."]
_MISSING += ["-", "--", "\u2013", "\u2014", "#n/a n/a"]
_MONEY = r"(?:US|[RCA]|HK)?[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY"
_EXPONENTS = {"k": "e3", "m": "e6", "mio": "e6", "b": "e9", "mrd": "e9", "md": "e9", "t": "e12"}
_SPACE = r"\s'\u2019"
# In threes, or in India's twos before the last three.
_GROUPED = rf"[1-9][0-9]{{0,2}}(?:[,{_SPACE}][0-9]{{2,3}})*[,{_SPACE}][0-9]{{3}}"
_TRUTHS = {text: text[0] in "tT" for text in ("true", "True", "TRUE", "false", "False", "FALSE")}
_EARLY_LINES = 200
_SURE_POINT = re.compile(rb'(?<![^\s,;|"])[-$]?(\d+\.(\d\d?|\d{4,})|(0|\d{4,})\.\d{3})(?=[\s,;|"])')


def is_missing(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column.str.strip_chars().str.to_lowercase().is_in(_MISSING).fill_null(True)
    return column.is_nan().fill_null(True) if column.dtype.is_float() else column.is_null()


def read_numbers(column: pl.Series, mark: str) -> tuple[pl.Series, pl.Series | None]:
    """Finite numbers or nulls, and which cells held something else, if any may have."""
    bad = None
    if column.dtype == pl.Float64:
        numbers = column
    elif column.dtype.is_numeric() or column.dtype == pl.Null:
        numbers = column.cast(pl.Float64)
    else:
        text = column.cast(pl.String)
        numbers = _with_point(text, mark).cast(pl.Float64, strict=False)
        if numbers.null_count() > text.null_count():
            at = (numbers.is_null() & text.is_not_null()).arg_true()
            numbers = numbers.scatter(at, _read_formatted(text.gather(at), mark))
            bad = numbers.is_null() & ~is_missing(text)
    if not math.isfinite(numbers.sum()):
        infinite = numbers.is_infinite().fill_null(False)
        bad = infinite if bad is None else bad | infinite
        numbers = numbers.set(infinite, None).fill_nan(None)
    return numbers, bad


def read_ratios(column: pl.Series, mark: str) -> tuple[pl.Series, pl.Series | None]:
    """Splits, which may be written 4:1 or 4/1."""
    if column.dtype != pl.String:
        return read_numbers(column, mark)
    parts = column.str.extract_groups(r"^([^:/]*\d)\s*[:/]\s*(\d[^:/]*)$").struct.unnest()
    new, old = (read_numbers(each, mark)[0] for each in parts)
    return read_numbers(
        column.zip_with(old.is_null(), _with_point((new / old).cast(pl.String), mark)), mark
    )


def _with_point(text: pl.Series, mark: str) -> pl.Series:
    """Swap the marks if the comma is the decimal one, so that a cast refuses any point."""
    return text if mark == "." else text.str.replace_many([",", "."], [".", ","])


def _read_formatted(text: pl.Series, mark: str) -> pl.Series:
    """Numbers with currency signs, groups of thousands, brackets or a K, M or B."""
    pattern = (
        rf"^'?(?<sign>[-+(\u2212]?)\s*(?:{_MONEY})?\s*(?<inner>[-\u2212]?)"
        rf"(?<whole>[0-9]*|{_GROUPED})"
        r"(?<rest>(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)\s*(?<scale>[kKMBT]|Mio|Mrd|Md)?"
        rf"\s*(?:{_MONEY})?(?<end>\)?)$"
    )
    parts = _with_point(text.str.strip_chars(), mark).str.extract_groups(pattern).struct.unnest()
    sign = pl.col("sign")
    # The scale becomes an exponent, since 1.1 * 1000 is not 1100 in floating point.
    number = pl.concat_str(
        pl.col("whole").str.replace_all("[^0-9]", ""),
        "rest",
        pl.col("scale").str.to_lowercase().replace(_EXPONENTS).fill_null(""),
    ).cast(pl.Float64, strict=False)
    negative = ~sign.is_in(["", "+"]) | (pl.col("inner") != "")
    balanced = (sign == "(") == (pl.col("end") == ")")
    return parts.select(
        pl.when(balanced).then(pl.when(negative).then(-number).otherwise(number))
    ).to_series()


def _unambiguous(mark: str, loose: bool) -> str:
    """A pattern for the numbers that can be read only with this decimal mark."""
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    body = (
        rf"[\d{_SPACE}{group}]*{point}(\d\d?|\d{{4,}}|\d+[eE][-+]?\d+)"
        rf"|(0|\d{{4,}}|\d+[{_SPACE}{group}][\d{_SPACE}{group}]+){point}\d{{3}}"
        rf"|\d{{1,3}}({group}\d{{2,3}})+{group}\d{{3}}"
    )
    return rf"^[^\d.,]*({body})[^\d.,]*$" if loose else rf"^\s*[-+]?({body})\s*%?$"


def _votes(chunk: pl.DataFrame, names: Sequence[str], loose: bool) -> dict[int, str]:
    """For each file, the decimal mark that most of its unambiguous numbers have."""
    texts = [name for name in names if chunk[name].dtype == pl.String]
    if not texts:
        return {}
    counts = chunk.group_by(SOURCE).agg(
        pl.sum_horizontal(pl.col(texts).str.contains(_unambiguous(mark, loose)).sum()).alias(mark)
        for mark in ".,"
    )
    return {
        s: "." if dots >= commas else "," for s, dots, commas in counts.rows() if dots or commas
    }


def hints_at_comma(chunk: pl.DataFrame, others: Sequence[str]) -> bool:
    """Whether the first rows of the columns without a role show a decimal comma."""
    return bool(others) and "," in _votes(_early(chunk), others, False).values()


def _early(chunk: pl.DataFrame) -> pl.DataFrame:
    return chunk.filter(pl.col(LINE) < pl.col(LINE).first() + _EARLY_LINES)


def settle_mark(
    table: RawTable,
    chunks: Iterable[pl.DataFrame],
    values: Sequence[str],
    others: Sequence[str],
    before: str | None = None,
    suspect: Callable[[], bool] = bool,
) -> str:
    """The decimal mark of the first unambiguous numbers, else that of the series' earlier files.

    `suspect` says whether the numbers look as if their points group thousands.
    """
    marks: dict[int, str] = {}
    doubts: dict[int, tuple[int, str]] = {}
    for chunk in chunks:
        texts = [name for name in values if chunk[name].dtype == pl.String]
        if not texts:
            return "."
        for rows in (_early(chunk), chunk):
            marks = _votes(rows, texts, True) | marks
            if len(marks) == len(table.names):
                return alike(marks.values())
        marks = _votes(chunk, others, False) | marks
        if len(marks) == len(table.names):
            break
        if table.separator == ";" and any(map(implies_day_first, table.header)):
            # A file that writes 12345 does not group thousands, so its comma is decimal.
            plain = pl.any_horizontal(pl.col(texts).str.contains(r"^\d{4,}$"))
            commas = pl.any_horizontal(pl.col(texts).str.contains(",", literal=True))
            files = chunk.group_by(SOURCE).agg(shown=plain.any() & commas.any())
            marks = dict.fromkeys(files.filter("shown")[SOURCE], ",") | marks
        for name in texts:
            marked = chunk.filter(pl.col(name).str.contains(r"\d[.,]\d"))
            for source, line, text in (
                marked.group_by(SOURCE).first().select(SOURCE, LINE, name).rows()
            ):
                if source not in doubts or ("," in text and "," not in doubts[source][1]):
                    doubts[source] = line, text
    if before:
        return alike(marks.get(source, before) for source in range(len(table.names)))
    for source, (line, text) in doubts.items():
        if not (mark := marks.get(source) or _customary_mark(table, text, suspect)):
            raise table.error(
                f"in {show(text.strip())} the mark may be decimal or group thousands, and no other "
                "number tells",
                line,
                [
                    Answer("The decimal mark is a point, as in 1,234.5", {"decimal": "."}),
                    Answer("The decimal mark is a comma, as in 1.234,5", {"decimal": ","}),
                ],
            )
        marks[source] = mark
    return alike(marks.values()) if marks else "."


def _customary_mark(table: RawTable, text: str, suspect: Callable[[], bool]) -> str | None:
    """A point, if nothing speaks for a decimal comma in a number like `text`."""
    if "," not in text:
        return "." if table.layout.decimal or not (_is_european(table) or suspect()) else None
    # Only China, Japan and Korea surely group thousands with a comma.
    eastern = any(role_of(name) and re.search("[\u3040-\ud7af]", name) for name in table.header)
    return "." if eastern else None


def _is_european(table: RawTable) -> bool:
    """The languages that put the day first also write decimal commas."""
    return table.separator == ";" or any(map(implies_day_first, table.header))


def shows_point(text: bytes, start: int) -> bool:
    """Whether a cell in the first rows, from `start` on, can only have a decimal point."""
    return _SURE_POINT.search(text, start, start + 2000) is not None


def may_be_grouped(table: RawTable, first: pl.DataFrame, roles: Mapping[str, int]) -> bool:
    """Whether anything suggests that a file's 1.005 is a thousand and five."""
    if table.shows_point or table.layout.decimal:
        return False
    if _is_european(table):
        return True
    number = pl.col("number")
    fraction = number != number.floor()
    thousandths = ((number * 1000).round(6) % 1 == 0) & number.is_between(1, 1000)
    # A whole price far above one with a fraction, as 995 is beside 1.005, or a volume of 850.300.
    of_prices = number.filter(~fraction).max() > 10 * number.filter(fraction).min()
    of_volumes = fraction.any() & (thousandths | ~fraction).all()
    for names, quick_test, sign in (
        (
            ("close", "price", "bid"),
            number.max() > 10 * number.min(),
            of_prices & (number.min() >= 1),
        ),
        (("volume", "size"), fraction.any(), of_volumes),
    ):
        for at in [roles[name] for name in names if name in roles][:1]:
            rows = first.select(SOURCE, number=read_numbers(first[cell(at)], ".")[0])
            if rows.select(quick_test).item() and rows.group_by(SOURCE).agg(sign)["number"].any():
                return True
    return False


def settle_types(
    chunks: Iterable[pl.DataFrame], names: Sequence[str], mark: str
) -> dict[str, pl.DataType]:
    """For columns of text, the type that loses nothing of any of their cells."""
    seen: dict[str, dict[int, set[str]]] = {name: {} for name in names}
    undecided = list(names)
    for chunk in chunks if names else ():
        undecided = [name for name in undecided if chunk[name].dtype != pl.Float64]
        for name in undecided:
            for source, traits in _traits(chunk[SOURCE], chunk[name], mark).items():
                seen[name].setdefault(source, set()).update(traits)
        undecided = [n for n in undecided if not any("text" in each for each in seen[n].values())]
        if not undecided:
            break
    types = {}
    for name, files in seen.items():
        found = [_type_of(traits) for traits in files.values() if traits]
        types[name] = alike(found) if found else pl.Float64()
    return types


def _ungrouped(column: pl.Series, mark: str) -> pl.Series:
    text = _with_point(column.str.strip_chars(), mark)
    grouped = text.str.contains(rf"^-?{_GROUPED}(\.[0-9]+)?$").fill_null(False)
    return (
        text.str.replace_all(f"[,{_SPACE}]", "").zip_with(grouped, text) if grouped.any() else text
    )


def _traits(sources: pl.Series, column: pl.Series, mark: str) -> dict[int, set[str]]:
    """For each file, the kinds of cell that a column of text holds."""
    if column.first() in _TRUTHS and column.is_in(list(_TRUTHS)).all(ignore_nulls=False):
        return {source: {"truth"} for source in sources.unique()}
    text = _ungrouped(column, mark)
    number = text.cast(pl.Float64, strict=False)
    finite = number.is_finite().fill_null(False)
    odd = ~finite & (text != "").fill_null(False)
    truth = text.is_in(list(_TRUTHS)).fill_null(False) if odd.any() else odd
    missing = odd & is_missing(column) if (odd & ~truth).any() else odd & ~truth
    whole = text.cast(pl.Int64, strict=False).is_not_null()
    large = finite & (number.abs() >= 2**53)
    traits = pl.DataFrame(
        {
            SOURCE: sources,
            "number": finite,
            "placeholder": missing,
            "truth": truth,
            "text": (odd & ~missing & ~truth) | text.str.contains(r"^[-+]?0\d|^\+|^-?\d{20,}$"),
            "fraction": finite & ~whole,
            "large": large & ~text.str.contains("[.eE]") if large.any() else large,
        }
    )
    rows = traits.group_by(SOURCE).agg(pl.all().any()).rows(named=True)
    return {row.pop(SOURCE): {trait for trait, found in row.items() if found} for row in rows}


def _type_of(traits: set[str]) -> pl.DataType:
    if traits == {"truth"}:
        return pl.Boolean()
    if traits & {"text", "truth"} or "number" not in traits or {"large", "fraction"} <= traits:
        return pl.String()
    return pl.Int64() if "large" in traits else pl.Float64()


def settle_widths(chunks: Iterable[pl.DataFrame], names: Sequence[str]) -> dict[str, pl.DataType]:
    """For columns that are numbers already: Float64, unless an integer would lose digits."""
    types: dict[str, pl.DataType] = dict.fromkeys(names, pl.Float64())
    for chunk in chunks:
        wide = [name for name in names if chunk[name].dtype in (pl.Int64, pl.UInt64, pl.Int128)]
        if not wide:
            break
        for name in wide:
            least, most = (cast(int, end or 0) for end in (chunk[name].min(), chunk[name].max()))
            if max(-least, most) >= 2**53 and types[name] != pl.String:
                types[name] = pl.Int64() if -(2**63) <= least <= most < 2**63 else pl.String()
    return types


def type_text(column: pl.Series) -> pl.Series:
    """An unknown column of text, in the type that the reader would give it in a file."""
    sources = pl.zeros(len(column), pl.UInt32, eager=True).alias(SOURCE)
    dtype = settle_types([pl.DataFrame([sources, column.alias("cells")])], ["cells"], ".")["cells"]
    return column if dtype == pl.String else read_as(column, dtype, ".")


def read_as(column: pl.Series, dtype: pl.DataType, mark: str) -> pl.Series:
    """A column of text as the type that was settled for it."""
    if dtype == pl.Boolean:
        return column.str.strip_chars().replace_strict(_TRUTHS, default=None, return_dtype=dtype)
    numbers = _with_point(column, mark).cast(dtype, strict=False)
    if numbers.null_count() > column.null_count():
        numbers = _ungrouped(column, mark).cast(dtype, strict=False)
    return numbers.fill_nan(None) if dtype == pl.Float64 else numbers
