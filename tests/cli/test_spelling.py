from tickloft.cli.spelling import as_flags


def test_options_are_spelt_as_flags():
    flags = {"--replace", "--no-keep-ticks", "--tz", "--date-format", "--columns"}
    for python, shell in {
        "replace=True": "--replace",
        "keep_ticks=False": "--no-keep-ticks",
        'tz="-05:00"': "--tz=-05:00",
        "date_format=": "--date-format",
        'date_format="%d %b"': "--date-format '%d %b'",
        'columns={"time": 1, "close": 5}': "--columns time=1,close=5",
        "executor=": "executor=",
    }.items():
        assert as_flags(f"give `{python}`.", flags) == f"give `{shell}`."


def test_a_command_advises_flags(loft, cli, tmp_path):
    (tmp_path / "cpi.csv").write_text("known_at,cpi\n2024-06-12 08:30,3.3\n")
    result = cli("--store", loft.path, "write-table", "cpi", tmp_path / "cpi.csv")
    assert result.code == 1 and "`--tz America/New_York`" in result.err
