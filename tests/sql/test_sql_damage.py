import pytest

from tests.builders import daily
from tickloft import StoreError


@pytest.mark.parametrize("clause", ["", "where symbol = 'AAA'"])
def test_large_tables_are_checked_too(loft, monkeypatch, clause):
    monkeypatch.setattr("tickloft.sql.files.CHECKED_BYTES", 0)
    monkeypatch.setenv("TICKLOFT_CACHE_GB", "0")
    loft.write_bars(daily({3: 10, 4: 11}))
    query = f"select sum(close) from bars_1d {clause}"
    assert loft.sql(query).item() == 21
    [file] = (loft.path / "bars_1d").glob("*.parquet")
    content = bytearray(file.read_bytes())
    content[len(content) // 4] ^= 1
    file.write_bytes(content)
    with pytest.raises(StoreError, match="damaged"):
        loft.sql(query)
