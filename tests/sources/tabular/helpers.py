import io
import tarfile
import zipfile
from datetime import UTC, date, datetime, timedelta

import polars as pl

from tickloft.sources.feed import Failure
from tickloft.sources.tabular import ReadOptions, read_files

HEADER = "date,open,high,low,close,volume\n"


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def daily(count, start=date(2024, 1, 1), step=1):
    """Rows under `HEADER`, whose closes are 10.5, 11.5 and so on."""
    days = (start + timedelta(days=step * n) for n in range(count))
    return "".join(
        f"{day},{10 + n},{11 + n},{9 + n},{10.5 + n},100\n" for n, day in enumerate(days)
    )


def outcomes(paths, **options):
    """Each input's feed with its rows, or its error's message, by name."""
    found = {}
    for feed in read_files(paths, ReadOptions(**options)):
        if isinstance(feed, Failure):
            found[feed.name] = str(feed.error)
            continue
        chunks = list(feed.chunks)
        assert len({tuple(chunk.schema.items()) for chunk in chunks}) <= 1
        for source, name in enumerate(feed.names):
            rows = pl.concat(chunks).filter(_source=source) if chunks else pl.DataFrame()
            found[name] = feed, rows
    return found


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
