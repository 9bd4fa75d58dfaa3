"""Stored daily bars as a NautilusTrader feed, and a moving-average crossover run on it.

    python examples/nautilus_feed.py STORE SYMBOL

Nautilus stamps a bar with its end, which is also when Tickloft's event stream gives it. An order
sent on a bar is filled at that bar's close.
"""

import sys
from statistics import fmean

from nautilus_trader.backtest.engine import BacktestEngine
from nautilus_trader.config import BacktestEngineConfig, LoggingConfig
from nautilus_trader.model.currencies import USD
from nautilus_trader.model.data import Bar, BarType
from nautilus_trader.model.enums import AccountType, OmsType, OrderSide
from nautilus_trader.model.identifiers import InstrumentId, Symbol, Venue
from nautilus_trader.model.instruments import Equity
from nautilus_trader.model.objects import Money, Price, Quantity
from nautilus_trader.trading.strategy import Strategy

import tickloft

VENUE = Venue("SIM")
DECIMALS = 4  # adjusted prices do not fall on whole cents
SHARES = Quantity.from_int(100)


def equity(symbol):
    return Equity(
        InstrumentId(Symbol(symbol), VENUE),
        Symbol(symbol),
        USD,
        price_precision=DECIMALS,
        price_increment=Price(10**-DECIMALS, DECIMALS),
        lot_size=Quantity.from_int(1),
        ts_event=0,
        ts_init=0,
    )


def feed(loft, instrument, bar_type):
    """The finished, adjusted daily bars that have all four prices."""
    symbol = instrument.symbol.value
    ends = {bar.start: bar.ns for bar in loft.events(symbol, streams="1d")}
    rows = loft.bars(symbol, adjust="all").select("time", "open", "high", "low", "close", "volume")
    for day, *prices, volume in rows.iter_rows():
        if day in ends and None not in prices:
            size = Quantity.from_int(round(volume or 0))
            yield Bar(bar_type, *map(instrument.make_price, prices), size, ends[day], ends[day])


class Crossover(Strategy):
    def __init__(self, bar_type):
        super().__init__()
        self.bar_type, self.closes = bar_type, []

    def on_start(self):
        self.subscribe_bars(self.bar_type)

    def on_bar(self, bar):
        self.closes.append(float(bar.close))
        wanted = len(self.closes) >= 30 and fmean(self.closes[-10:]) > fmean(self.closes[-30:])
        if wanted == self.portfolio.is_flat(self.bar_type.instrument_id):
            side = OrderSide.BUY if wanted else OrderSide.SELL
            self.submit_order(self.order_factory.market(self.bar_type.instrument_id, side, SHARES))


def backtest(loft, symbol):
    """The final value of an account of 100,000 dollars, and the number of trades."""
    instrument = equity(symbol)
    bar_type = BarType.from_str(f"{instrument.id}-1-DAY-LAST-EXTERNAL")
    engine = BacktestEngine(BacktestEngineConfig(logging=LoggingConfig(log_level="ERROR")))
    engine.add_venue(VENUE, OmsType.NETTING, AccountType.CASH, [Money(100_000, USD)])
    engine.add_instrument(instrument)
    engine.add_data(list(feed(loft, instrument, bar_type)))
    engine.add_strategy(strategy := Crossover(bar_type))
    engine.run()
    cash = float(engine.portfolio.account(VENUE).balance_total(USD))
    held = float(engine.portfolio.net_position(instrument.id)) * strategy.closes[-1]
    return cash + held, len(engine.cache.orders())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    value, trades = backtest(tickloft.open(sys.argv[1]), sys.argv[2])
    print(f"100,000.00 became {value:,.2f} in {trades} trades")
