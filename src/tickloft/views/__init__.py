"""What the dashboard shows: charts, search, the market, a portfolio and the store's health."""
