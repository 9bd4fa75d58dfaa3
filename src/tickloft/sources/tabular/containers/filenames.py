"""What a file's name says: its symbol, and sometimes its interval."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tickloft.errors import UsageError
from tickloft.market.intervals import Interval
from tickloft.sources.tabular.layouts.layout import Layout

_SUFFIXES = re.compile(
    r"(\.(csv|tsv|tab|txt|dat|xls[xm]?|parquet|pq|arrows?|feather|ipc|json|jsonl|ndjson))?"
    r"(\.(gz|bz2|zst|xz))*$",
    re.IGNORECASE,
)
_COPY = re.compile(r"( ?\(\d+\)| - Copy| copy( \d+)?)+$")
_TICKER = re.compile(r"\^?[A-Z]{1,4}([.=][A-Z]{1,2})?")
_WORD = re.compile(
    r"\d{4}-\d\d(?:-\d\d)?(?!\d)|\d\d[-.]\d\d[-.]\d{4}|\d+-(?:min|hour)[a-z]*|[^\s_,-]+"
)
_GENERIC = re.compile(
    r"(?:historical|history|hist|historiques?|hist[oó]ric[oa]s?|historische|storici|data(?:set)?"
    r"|datos|dados|dati|daten|donn[ée]es|dane|prices?|quotes?|cours|cotations?|kurse?|stocks?"
    r"|shares?|market|bars?|ticks?|trades?|candles?|klines?|ohlcv?|eod|daily|weekly|monthly|hourly"
    r"|intraday|minutes?|adjusted|unadjusted|raw|clean(?:ed)?|processed|full|final|merged|combined"
    r"|export(?:ed)?|import|download|output|input|results?|table|sheet|book|file|untitled|sample"
    r"|example|test|train(?:ing)?|temp|tmp|part|chunk|chart|series|time|query|stdin|frame"
    r"|day|week|month|hour|min|second|google|alpaca|massive|eikon|refinitiv|bloomberg|tushare|fxcm"
    r"|oanda|ibkr|tradestation|ninjatrader|metatrader|mt[45]|dukascopy|eodhd|fred|sharadar|finam"
    r"|yahoo|finance|yfinance|tiingo|alphavantage|stooq|quandl|binance|kraken|polygon|finnhub"
    r"|max|ytd|my|all|new|old|out|df|fx|csv|copy|backup|docs|demo|latest|today|first|last|fixed)+\d*",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d)?|(?:19|20)\d{6}")
_MOMENT = re.compile(r"\d\d[-.]\d\d[-.]\d{4}|\d{10,}")
_LENGTH = re.compile(
    r"\d{1,4} ?(?:[smhdwy]|[HDWY]|min|mins|Min|sec|hr|hour|day|wk|week|mo|month|yr|yil|years?)"
    r"|(?i:\d{1,4}[ -]?(?:min|mins|minutes?|hours?|days?|secs?))|D1|W1|MN1"
)
# An interval, the length of a history, or the term of a rate.
_TERM = re.compile(r"(?i)(\d+)(d|days?|w|wk|week|m|mo|month|y|yr|yil|years?)")
_DAYS_IN = {"d": 1, "w": 7, "m": 30, "y": 365}
# Intervals within a day, or else contracts: CL_5 is the fifth, and CL_H4 that of March 2024.
_INTRADAY = re.compile(r"5|10|15|30|60|120|240|M([1-6]|1[025]|[23]0)|H([1-468]|12)|first|second")
_OPTION = re.compile(r"(?i)[ _-](c|p|call|put)[ _-]?\d|\d[ _-]?(c|p|ce|pe|call|put)(?![a-z])")
_YEAR = re.compile(r"(?:199|20[0-3])\d")
_UPPER_INTERVALS = ("DAY", "WEEK", "HOUR", "MIN", "EOD", "RAW", "OHLC", "1440")
# After one of these futures roots, a month or a date may be the contract's.
_ROOT = (
    "ES|NQ|YM|RTY|MES|MNQ|MYM|M2K|VX|CL|BZ|NG|HO|RB|MCL|GC|SI|HG|PL|PA|MGC|Z[BNFTQCSWLM]|UB|SR3|GE"
    "|6[ABCEJMNS]|DX|KC|SB|CC|CT|LE|HE|GF|FDAX|FDXM|FESX|FGB[LMSX]|NKD|NIY|HSI"
)
_CONTRACT = re.compile(
    rf"(?:(?:{_ROOT})[ _-]?|[A-Z0-9]{{1,6}}[ _-])"
    r"(?:[FGHJKMNQUVXZ]|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[ _-](?:19|20)\d\d(?![\d-])"
    rf"|(?:{_ROOT})[ _-][HM]\d\d?(?!\d)"
)
# After a country or the name of a rate, 10Y is the bond's term and not the length of a history.
_TENOR = re.compile(
    r"(?:(?:US|UK|GB|DE|FR|IT|JP|CN|EU|CA|AU|NZ|CH|IN|KR|BR)[ _-]\d\d?(?:Y|y|YR|yr)"
    r"|(?i:(?:UST|BUND|GILT|JGB|SOFR|SONIA|[A-Z]{1,4}IBOR|T-?BILL|TREASURY)[ _-]\d\d?(?:[WMY]|YR)))"
    r"(?![A-Za-z\d])"
)
_COUNTER = re.compile(r"\d\d?")  # of a week, a month or a part
_JOINERS = {"to", "de", "del", "di", "du", "of"}

_PERIODS = {
    **dict.fromkeys(("d", "D1", "Daily"), "1d"),
    **dict.fromkeys(("w", "W1", "Weekly"), "1w"),
    **dict.fromkeys(("m", "MN", "MN1", "Monthly"), "1mo"),
    "Hourly": "1h",
    "q": "3mo",
    "y": "12mo",
}
_INTERVAL_WORD = re.compile(
    r"(?<![^\s_,-])(?:(?i:hourly|daily|weekly|monthly)|\d{1,3}(?:m|[Mm]in|h)|1(?:d|w|wk|mo))"
    r"(?![^\s_,.-])"
)
_MINUTES = {"1440": "1d", "10080": "1w", "43200": "1mo"}


def stem_of(file_name: str) -> str:
    return _SUFFIXES.sub("", file_name, count=1)


class Name(NamedTuple):
    """What a file's name says of its symbol, which its rows may contradict."""

    symbol: str | None  # None if the name could be any file's
    if_daily: str | None = None  # the symbol of daily rows, where it is a longer one
    period: str | None = None  # a lone day, month or year that was taken off
    of_future: bool = False  # whether that follows the root of a future
    # Words such as 30D that were taken off, with their days.
    terms: tuple[tuple[str, int], ...] = ()


def symbol_in(file_name: str, layout: Layout) -> str | None:
    return read_name(file_name, layout).symbol


def read_name(file_name: str, layout: Layout) -> Name:
    stem = stem_of(file_name)
    if _TICKER.fullmatch(stem):
        return Name(None if stem == "DATA" else stem)
    stem = _COPY.sub("", stem)
    if layout.naming and (match := re.fullmatch(layout.naming, stem)):
        symbol = match["symbol"]
        if "market" in match.re.groupindex:
            symbol = ".".join(filter(None, (symbol, match["market"]))).upper()
        for name, suffix in match.groupdict().items():
            if suffix and name.endswith("suffix"):
                symbol = f"{symbol}.{suffix.upper()}"
        return Name(None if symbol is None or _is_generic(symbol) else symbol + layout.suffix)
    if _COUNTER.fullmatch(stem) or not (symbol := _without_descriptions(stem, daily=False)):
        return Name(None)
    words = _WORD.findall(stem)
    longer = (
        _without_descriptions(stem, daily=True) if any(map(_INTRADAY.fullmatch, words)) else None
    )
    dates = [word for word in words if _is_date(word) or _YEAR.fullmatch(word)]
    # A date before the symbol, or one of two, is the file's own.
    lone = len(dates) == 1 and dates[0] not in symbol and not stem.startswith(dates[0])
    lone &= not symbol.isdigit()  # a share's number, which is no root of contracts
    return Name(
        symbol + layout.suffix,
        longer + layout.suffix if longer and longer != symbol else None,
        dates[0] if lone else None,
        lone and len(dates[0]) > 4 and re.fullmatch(_ROOT, symbol.upper()) is not None,
        tuple(
            (word, int(term[1]) * _DAYS_IN[term[2][0].lower()])
            for word in words
            if (term := _TERM.fullmatch(word)) and word not in symbol
        ),
    )


def folder_symbol(path: str, layout: Layout) -> str | None:
    """The symbol in a layout's folders, or in symbol=KO/part-0.parquet, as Spark writes it."""
    match = None
    if "=" in path:
        match = re.search(r"(?:^|[/\\:])(?:symbol|ticker)=([^/\\]+)", path, re.IGNORECASE)
    elif layout.symbol_folder:
        match = re.search(layout.symbol_folder, Path(path).absolute().as_posix().replace(":", "/"))
    return unquote(match[1]) if match else None


def named_parts(file_name: str, layout: Layout) -> dict[str, str]:
    """The groups that the layout's `naming` finds in a file's name."""
    match = re.fullmatch(layout.naming, stem_of(file_name)) if layout.naming else None
    return match.groupdict("") if match else {}


def interval_in(file_name: str, layout: Layout) -> Interval | None:
    found = named_parts(file_name, layout)
    if period := found.get("period"):
        spelt = _PERIODS.get(period, period[1:] + period[0].lower())
    elif every := found.get("every"):
        spelt = _MINUTES.get(every, every + "m") if every.isdigit() else _respell(every)
    else:
        return None
    with suppress(UsageError):
        return Interval.parse(spelt)
    return None


def interval_hinted(file_name: str, layout: Layout) -> Interval | None:
    """The interval that a word such as `weekly` or `5m` suggests. It may be a history's length."""
    words = _INTERVAL_WORD.findall(file_name)
    if len(words) == 1 and words[0] not in (symbol_in(file_name, layout) or ""):
        with suppress(UsageError):
            return Interval.parse(_PERIODS.get(words[0].title(), words[0].lower()))
    return None


def _respell(every: str) -> str:
    """Dukascopy's 1_Hour and 5_M (minutes), TradingView's D and 1M (a month), Binance's 1mo."""
    count, underscore, unit = every.partition("_")
    if underscore:
        return count + ("mo" if unit.lower().startswith("mo") else unit[0].lower())
    return ("" if every[0].isdigit() else "1") + re.sub("Mo?", "mo", every).lower()


def _is_generic(word: str) -> bool:
    # In capitals, short words such as ALL, BAR and TEST are tickers.
    ticker = word.isupper() and len(word) <= 4 and word != "DATA"
    return not ticker and _GENERIC.fullmatch(word) is not None


def _is_date(word: str) -> bool:
    with suppress(ValueError):
        return bool(
            _DATE.fullmatch(word) and date.fromisoformat((word.replace("-", "") + "01")[:8])
        )
    return False


def _without_descriptions(stem: str, *, daily: bool) -> str | None:
    """The stem less the words around the symbol, as in daily_IBM or AAPL_1d_2024-01-05."""
    words = list(_WORD.finditer(stem))
    own = contract.end() if (contract := _CONTRACT.match(stem) or _TENOR.match(stem)) else 0

    def describes(index: int, word: str) -> bool:
        if words[index].start() < own:
            return False
        if _is_date(word) or _MOMENT.fullmatch(word):
            return not _OPTION.search(stem)  # an option's date is its expiry
        if index and (word in _UPPER_INTERVALS or _INTRADAY.fullmatch(word)):
            if daily and word not in _UPPER_INTERVALS:
                return False
            # After an underscore only: CAC 40 and OMX 30 are names, and SPY_2024_10 a month.
            before = words[index - 1][0]
            follows = stem[words[index].start() - 1] == "_" and not before.isdigit()
            if (follows and before not in "CP") or re.fullmatch(r"[MH]\d+", word):
                return True
        return _is_generic(word) or bool(_LENGTH.fullmatch(word) and (index or word[0].isdigit()))

    noise = [describes(index, word[0]) for index, word in enumerate(words)]
    if len(words) > 1 and all(_YEAR.fullmatch(word[0]) for word in words[1:]):
        noise[1:] = [True] * len(noise[1:])  # KO_2023 and KO_2024 hold one symbol
    if not any(noise):
        phrase = (
            re.fullmatch(r"[a-z]{2,}([ _-][a-z]{2,})+", stem)
            and max(map(len, re.split("[ _-]", stem))) > 4
        )
        return None if not words or phrase or _YEAR.fullmatch(stem) else stem.strip()
    kept = [
        index
        for index, word in enumerate(words)
        if not noise[index]
        and word[0] not in _JOINERS
        and (word.start() < own or not _YEAR.fullmatch(word[0]))
    ]
    if not kept:
        return None
    symbol = stem[words[kept[0]].start() : words[kept[-1]].end()]
    # What is left of data_2, part-0001 or stock_prices_backup is no symbol either.
    if symbol.isdigit():
        return symbol if kept[0] == 0 and len(symbol) >= 4 else None
    if symbol == symbol.upper() or re.fullmatch(
        r"\^?[a-z]{1,5}(\.[a-z]+)?|[a-z]+[-_]?usdt?", symbol
    ):
        return symbol
    if symbol.islower():
        return None
    if not any(noise[kept[0] : kept[-1]]):
        return symbol
    # What follows the interval may name a market or a class of shares, as in SBER_1d_pref.
    end = noise.index(True, kept[0])
    leading = stem[words[kept[0]].start() : words[end - 1].end()]
    rest = [words[index][0] for index in kept if index > end]
    return "_".join([leading, *rest]) if leading.isupper() else None
