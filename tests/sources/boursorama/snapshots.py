import pandas as pd

COLUMNS = ["symbol", "last", "volume", "name"]


def frame_of(rows):
    """Rows are symbol, last, volume and perhaps a name."""
    rows = [(*row, f"{row[0]} SA")[:4] for row in rows]
    return pd.DataFrame(rows, columns=COLUMNS).set_index("symbol", drop=False)


def write(folder, clock, rows, market="compA", suffix=".bz2"):
    folder.mkdir(parents=True, exist_ok=True)
    # Windows has no colons in file names. Tars in the tests have them.
    path = folder / f"{market} {clock.replace(':', '_')}{suffix}"
    frame_of(rows).to_pickle(path, compression="bz2")
    return path


def write_day(folder, day, lines, market="compA", start="09:02:01.5"):
    """`lines` gives each symbol's (last, volume) in snapshots ten minutes apart."""
    paths = []
    for at in range(max(map(len, lines.values()))):
        clock = pd.Timestamp(f"{day} {start}") + pd.Timedelta(minutes=10 * at)
        rows = [(symbol, *line[at]) for symbol, line in lines.items() if at < len(line)]
        paths.append(write(folder, str(clock), rows, market))
    return paths
