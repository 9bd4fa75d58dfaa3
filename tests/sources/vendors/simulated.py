"""Tiingo, FMP and Finnhub: the invented market in their wire formats, with their quirks."""

import gzip
import html
import io
import tarfile
import zipfile
import zlib
from datetime import UTC, date, datetime, time, timedelta
from urllib.parse import unquote

from tests.sources.vendors.isolation import KEY
from tests.sources.vendors.market import NEW_YORK, day, sessions
from tests.sources.vendors.server import Reply, Server

VALUES = ("open", "high", "low", "close", "volume")


class Simulated(Server):
    row_cap = None  # only the newest so many bars of any range come back

    def __init__(self, market):
        super().__init__()
        self.market = market

    def capped(self, bars, cap=None):
        cap = self.row_cap or cap
        return bars[-cap:] if cap else bars

    def split_adjusted(self, symbol, bars):
        for stamp, *prices, volume in bars:
            ratio = self.market.split_since(symbol, date(stamp.year, stamp.month, stamp.day))
            yield stamp, *(price / ratio for price in prices), volume * ratio


class Tiingo(Simulated):
    name = "tiingo"
    throttled = Reply({"detail": "Error: You have run over your hourly request allocation."}, 429)
    outside_plan = Reply({"detail": "You do not have permission to access this API"}, 403)
    error_under_200 = Reply({"detail": "Not found."})

    def __init__(self, market):
        super().__init__(market)
        self.former_listings = []  # lines of the ticker list for tickers since reused

    def answer(self, call):
        if call.path == "/docs/tiingo/daily/supported_tickers.zip":
            return self.ticker_list()
        if call.headers.get("Authorization") != f"Token {KEY}":
            return Reply({"detail": "Invalid token."}, 403)
        if call.path == "/tiingo/daily/prices":
            return self.bulk()
        *_, kind, symbol, _ = call.path.split("/")
        if (symbol := unquote(symbol).upper()) not in self.market.companies:
            return Reply({"detail": f"Error: Ticker '{symbol}' not found"}, 404)
        first, last = day(call.query["startDate"]), day(call.query["endDate"])
        if kind == "daily":
            bars = self.capped(self.market.daily(symbol, first, last))
            return Reply([self.row(symbol, bar, f"{bar[0]}T00:00:00.000Z") for bar in bars])
        minutes = int(call.query["resampleFreq"].removesuffix("min"))
        columns = call.query.get("columns", "open,high,low,close").split(",")
        bars = self.market.intraday(symbol, minutes, first, last)
        if minutes == 60:  # its hours follow the clock, and the half hour before 10:00 is lost
            hours = self.market.hours(symbol, first, last, minute=0)
            bars = [bar for bar in hours if bar[0].astimezone(NEW_YORK).hour >= 10]
        return Reply(
            [
                {"date": f"{start:%Y-%m-%dT%H:%M:%S}.000Z"}
                | {name: v for name, v in zip(VALUES, values, strict=True) if name in columns}
                for start, *values in self.capped(bars, 10_000)
            ]
        )

    def row(self, symbol, bar, stamp):
        company, order = self.market.companies[symbol], ("close", "high", "low", "open", "volume")
        raw = dict(zip(VALUES, bar[1:], strict=True))
        adjusted = dict(zip(VALUES, next(self.split_adjusted(symbol, [bar]))[1:], strict=True))
        return {
            "date": stamp,
            **{name: raw[name] for name in order},
            **{f"adj{name.title()}": adjusted[name] for name in order},
            "divCash": company.dividends.get(bar[0], 0.0),
            "splitFactor": company.splits.get(bar[0], 1.0),
        }

    def recent(self, symbol):
        return self.market.daily(symbol, self.market.now.date() - timedelta(6))

    def bulk(self):
        rows = [
            {"ticker": symbol.lower(), **self.row(symbol, bar, bar[0])}
            for symbol in self.market.companies
            for bar in self.recent(symbol)[-1:]
        ]
        rows += rows[:2]  # a batch repeats some of its rows
        lines = [rows[0], *(row.values() for row in rows)]
        text = "".join(",".join(map(str, line)) + "\n" for line in lines)
        return Reply(text, headers={"Content-Type": "text/csv"})

    def ticker_list(self):
        lines = [
            "ticker,exchange,assetType,priceCurrency,startDate,endDate",
            "RESERVED,,Stock,USD,,",
        ]
        for symbol, company in self.market.companies.items():
            for end, *_ in (self.recent(symbol) or self.market.daily(symbol))[-1:]:
                lines += [f"{symbol},{company.exchange},{company.kind},USD,{company.listed},{end}"]
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("supported_tickers.csv", "\n".join(lines + self.former_listings))
        return Reply(packed.getvalue(), headers={"Content-Type": "application/octet-stream"})


class Fmp(Simulated):
    name = "fmp"
    throttled = Reply({"Error Message": "Limit Reach . Please upgrade your plan"}, 429)
    outside_plan = Reply("Premium Query Parameter: this value is not in your subscription", 402)
    error_under_200 = Reply({"Error Message": "Something went wrong"})
    CHARTS = {  # noqa: RUF012
        **{"1min": (1, 3), "5min": (5, 10), "15min": (15, 45)},
        **{"30min": (30, 30), "1hour": (60, 90), "4hour": (240, 180)},
    }

    def __init__(self, market):
        super().__init__(market)
        self.pages = {}  # fixed bodies, by endpoint
        self.largest_limit = 10_000  # 5 on the free plan

    def answer(self, call):
        if call.query.get("apikey") != KEY:
            return Reply({"Error Message": "Invalid API KEY. Feel free to create one."}, 401)
        endpoint, _, detail = call.path.removeprefix("/stable/").partition("/")
        if int(call.query.get("limit", 0)) > self.largest_limit:
            return self.outside_plan
        if endpoint in self.pages:
            return Reply(self.pages[endpoint])
        if "symbol" in call.query and call.query["symbol"] not in self.market.companies:
            return Reply([])
        query = {k: day(v) if k in ("from", "to") else v for k, v in call.query.items()}
        return Reply(getattr(self, endpoint.replace("-", "_"))(query, detail))

    def historical_price_eod(self, query, variant):
        assert variant == "non-split-adjusted"
        bars = self.capped(self.market.daily(query["symbol"], query["from"], query["to"]), 5000)
        keys = ("adjOpen", "adjHigh", "adjLow", "adjClose", "volume")
        return [
            {"symbol": query["symbol"], "date": str(on), **dict(zip(keys, values, strict=True))}
            for on, *values in reversed(bars)
        ]

    def historical_chart(self, query, name):
        minutes, days = self.CHARTS[name]
        first = max(query["from"], query["to"] - timedelta(days - 1))
        # Its days and stamps are New York's, also for markets that trade round the clock.
        start, end = (
            datetime.combine(on, clock, NEW_YORK).astimezone(UTC)
            for on, clock in ((first, time.min), (query["to"], time.max))
        )
        bars = self.capped(self.market.between(query["symbol"], minutes, start, end))
        if query.get("nonadjusted") != "true":
            bars = list(self.split_adjusted(query["symbol"], bars))
        return [
            {"date": f"{start.astimezone(NEW_YORK):%Y-%m-%d %H:%M:%S}"}
            | {"open": first, "low": low, "high": high, "close": close, "volume": volume}
            for start, first, high, low, close, volume in reversed(bars)
        ]

    def splits(self, query, _):
        splits = self.market.companies[query["symbol"]].splits
        return [
            {"symbol": query["symbol"], "date": str(on), "numerator": ratio * 10, "denominator": 10}
            for on, ratio in sorted(splits.items(), reverse=True)
        ][: int(query.get("limit", 100))]

    def dividends(self, query, _):
        symbol = query["symbol"]
        return [
            {"symbol": symbol, "date": str(on), "recordDate": "", "dividend": paid}
            | {"adjDividend": paid / self.market.split_since(symbol, on)}
            for on, paid in sorted(self.market.companies[symbol].dividends.items(), reverse=True)
        ][: int(query.get("limit", 100))]

    def symbol_change(self, query, _):
        return [
            {"date": str(on), "companyName": new, "oldSymbol": old, "newSymbol": new}
            for on, old, new in reversed(self.market.renames)
        ]

    def delisted_companies(self, query, _):
        gone = [(c.delisted, s) for s, c in self.market.companies.items() if c.delisted]
        size, page = int(query["limit"]), int(query["page"])
        return [
            {"symbol": symbol, "exchange": "NYSE", "ipoDate": "", "delistedDate": str(on)}
            for on, symbol in sorted(gone, reverse=True)[page * size :][:size]
        ]

    def profile(self, query, _):
        symbol = query["symbol"]
        return [
            {"symbol": symbol, "companyName": f"{symbol} Corp", "currency": "USD", "isin": None}
            | {"exchange": "NYSE", "sector": "Energy", "industry": "", "isEtf": False}
            | {"isFund": False}
        ]

    def quote(self, query, _):
        on, first, high, low, close, volume = self.market.daily(query["symbol"])[-1]
        stamp = datetime(on.year, on.month, on.day, 16, tzinfo=NEW_YORK).timestamp()
        return [
            {"symbol": query["symbol"], "price": close, "volume": volume, "open": first}
            | {"dayLow": low, "dayHigh": high, "marketCap": 10**9, "previousClose": first}
            | {"timestamp": int(stamp)}
        ]

    def batch_quote(self, query, _):
        known = [s for s in query["symbols"].split(",") if s in self.market.companies]
        return [self.quote({"symbol": symbol}, "")[0] for symbol in known]

    def treasury_rates(self, query, _):
        days = sessions(max(query["from"], query["to"] - timedelta(89)), query["to"])
        return [{"date": str(on), "month1": on.day / 10, "year10": 4} for on in reversed(days)]

    def income_statement(self, query, _):
        return [
            {"date": "2023-12-31", "symbol": query["symbol"], "reportedCurrency": "USD"}
            | {"cik": "0000000001", "filingDate": "2024-02-02", "fiscalYear": "2023"}
            | {"acceptedDate": "2024-02-01 18:08:27", "netIncome": 5, "eps": 0.25}
            | {"period": "FY" if query["period"] == "annual" else "Q4"}
        ]

    balance_sheet_statement = cash_flow_statement = income_statement


class Finnhub(Simulated):
    name = "finnhub"
    throttled = Reply({"error": "API limit reached. Please try again later."}, 429)
    outside_plan = Reply({"error": "You don't have access to this resource."}, 403)
    error_under_200 = Reply("<html>Try again</html>", headers={"Content-Type": "text/html"})

    def __init__(self, market):
        super().__init__(market)
        self.storage = Server(self.stored_archive)  # archives are on another host

    def __exit__(self, *_):
        self.storage.__exit__()
        super().__exit__()

    def answer(self, call):
        if call.headers.get("X-Finnhub-Token") != KEY:
            return Reply({"error": "Invalid API key."}, 401)
        endpoint = call.path.removeprefix("/api/v1/")
        answers = {"stock/candle": self.candle, "stock/tick": self.tick, "bulk-download": self.link}
        return answers[endpoint](call.query)

    def candle(self, query):
        symbol, start, end = query["symbol"], int(query["from"]), int(query["to"])
        if symbol not in self.market.companies:
            return Reply({"s": "no_data"})
        first, last = (datetime.fromtimestamp(s, UTC).date() for s in (start, end))
        if query["resolution"] == "D":
            daily = self.split_adjusted(symbol, self.market.daily(symbol, first, last))
            bars = [(datetime(d.year, d.month, d.day, tzinfo=UTC), *rest) for d, *rest in daily]
        else:
            first = max(first, last - timedelta(31))
            bars = self.market.intraday(
                symbol, int(query["resolution"]), first, last + timedelta(1)
            )
        bars = [(int(t.timestamp()), *rest) for t, *rest in bars if start <= t.timestamp() <= end]
        if not bars:
            return Reply({"s": "no_data"})
        arrays = zip(*self.capped(bars), strict=True)
        return Reply({"s": "ok", **dict(zip("tohlcv", arrays, strict=True))})

    def tick(self, query):
        ticks, skip = self.market.ticks(query["symbol"], day(query["date"])), int(query["skip"])
        page = ticks[skip:][: min(int(query["limit"]), self.row_cap or 25_000)]
        return Reply(
            {"s": query["symbol"], "skip": skip, "count": len(page), "total": len(ticks)}
            | {"t": [int(stamp.timestamp() * 1000) for stamp, _, _ in page]}
            | {"p": [price for _, price, _ in page], "v": [size for _, _, size in page]}
            | {"x": ["P"] * len(page), "c": [["1", "8"]] * len(page)}
        )

    def link(self, query):
        url = f"{self.storage.url}/{query['year']}/{query['month']}?expires=1&signature=2"
        page = f'<a href="{html.escape(url)}">Found</a>.'
        return Reply(page, 302, {"Location": url, "Content-Type": "text/html"})

    def archive(self, year, month):
        first = date(year, month, 1)
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
            for on in sessions(first, (first + timedelta(31)).replace(day=1) - timedelta(1)):
                for symbol in (s for s in self.market.companies if self.market.days(s, on, on)):
                    ticks = self.market.ticks(symbol, on)
                    lines = [f"{int(t.timestamp() * 1000)},{p},{v}\n" for t, p, v in ticks]
                    body = gzip.compress(
                        f"timestamp,price,volume\n{''.join(lines)}".encode(), mtime=0
                    )
                    member = tarfile.TarInfo(f"{on}/{symbol}.csv.gz")
                    member.size = len(body)
                    tar.addfile(member, io.BytesIO(body))
        return packed.getvalue()

    def stored_archive(self, call):
        body = self.archive(*map(int, call.path.strip("/").split("/")))
        headers = {"Content-Type": "application/x-tar", "ETag": f'"{zlib.crc32(body)}"'}
        if "Range" not in call.headers or call.headers.get("If-Range") != headers["ETag"]:
            return Reply(body, headers=headers)
        start = int(call.headers["Range"].removeprefix("bytes=").rstrip("-"))
        if start >= len(body):
            return Reply(b"", 416)
        span = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
        return Reply(body[start:], 206, headers | span)
