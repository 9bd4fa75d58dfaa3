"""Which stored series saw the trades of only one exchange."""

# The vendors whose intraday bars do. Their volume does not add up to the market's day.
ONE_VENUE_INTRADAY = ["tiingo"]
