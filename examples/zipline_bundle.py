"""A zipline bundle of a store's daily bars.

Put this file on the Python path, and these lines in ~/.zipline/extension.py:

    from zipline.data.bundles import register
    from zipline_bundle import bundle

    register("tickloft", bundle("/data/loft", ["AAPL", "MSFT"]), calendar_name="XNYS")

Then run `zipline ingest -b tickloft`. Prices are adjusted for splits and dividends already, so
zipline is told of none. It keeps three decimals, which is coarse for prices under a dollar.
"""

import pandas as pd

import tickloft

PRICES = ["open", "high", "low", "close"]


def on_every_session(bars, sessions):
    """Zipline wants a row for each session from the first to the last. A hole is a flat bar."""
    bars = bars.set_axis(bars.index.as_unit("ns")).dropna(subset="close")
    bars = bars[bars.index.isin(sessions)]
    bars = bars.reindex(sessions[(sessions >= bars.index.min()) & (sessions <= bars.index.max())])
    close = bars["close"].ffill()
    return bars.fillna({**dict.fromkeys(PRICES, close), "volume": 0})[[*PRICES, "volume"]]


def bundle(store, symbols=None):
    """The ingest function for these symbols, which must all trade on the bundle's calendar."""

    def ingest(
        environ,
        asset_db_writer,
        minute_bar_writer,
        daily_bar_writer,
        adjustment_writer,
        calendar,
        start_session,
        end_session,
        cache,
        show_progress,
        output_dir,
    ):
        loft = tickloft.open(store, frames="pandas")
        rows = loft.bars(symbols, start_session.date(), end_session.date(), adjust="all")
        sessions = calendar.sessions_in_range(start_session, end_session)
        filled = {name: on_every_session(bars, sessions) for name, bars in rows.groupby("symbol")}
        series = {name: bars for name, bars in filled.items() if len(bars)}
        daily_bar_writer.write(enumerate(series.values()), show_progress=show_progress)
        equities = pd.DataFrame(
            [(name, bars.index[0], bars.index[-1]) for name, bars in series.items()],
            columns=["symbol", "start_date", "end_date"],
        )
        equities["auto_close_date"] = equities["end_date"] + pd.Timedelta(days=1)
        asset_db_writer.write(equities=equities.assign(exchange=calendar.name))
        adjustment_writer.write()

    return ingest
