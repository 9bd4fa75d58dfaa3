"""What the dashboard shows: charts, search, latest prices and health."""
