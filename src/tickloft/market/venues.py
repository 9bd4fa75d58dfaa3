"""Which stored series saw the trades of only one exchange."""

# Vendors whose intraday bars cover one exchange, so their volume falls short of the market's.
ONE_VENUE_INTRADAY = ["tiingo"]
