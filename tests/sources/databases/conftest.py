import os
from contextlib import ExitStack
from functools import cache

import pytest

from tests.sources.databases import servers


@pytest.fixture(scope="session")
def server_of():
    with ExitStack() as stack:

        @cache
        def started(kind):
            if lacking := servers.lacking(kind):
                required = os.environ.get("TICKLOFT_REQUIRE_ALL") == "1"
                (pytest.fail if required else pytest.skip)(f"database tests need {lacking}")
            return stack.enter_context(servers.running(kind))

        yield started


@pytest.fixture(params=["postgresql", "mysql"])
def db(request, server_of):
    """An empty database."""
    return server_of(request.param).another()


@pytest.fixture
def postgres(server_of):
    return server_of("postgresql").another()


class DuckFile:
    kind = "duckdb"

    def __init__(self, path):
        self.url = str(path)

    def __call__(self, statement):
        import duckdb

        with duckdb.connect(self.url, config={"autoinstall_known_extensions": False}) as connection:
            result = connection.sql(statement)
            rows = [] if result is None else result.to_arrow_table().to_pylist()
        return [tuple(row.values()) for row in rows]


@pytest.fixture(params=["postgresql", "mysql", "duckdb"])
def target(request, server_of, tmp_path):
    if request.param == "duckdb":
        return DuckFile(tmp_path / "main.duckdb")
    return server_of(request.param).another()
