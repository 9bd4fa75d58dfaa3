import os
import uuid

import pytest

import tickloft
from tests.store.backends import s3_server
from tests.store.backends.extras import require


@pytest.fixture(scope="session")
def s3_process():
    require("moto", "flask_cors")
    with s3_server.running() as server:
        yield server


@pytest.fixture
def s3(s3_process, monkeypatch, tmp_path):
    """The server, with every client pointed at it and away from the user's own settings."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "TICKLOFT_AWS"))]:
        monkeypatch.delenv(name)
    for name, value in s3_process.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TICKLOFT_CACHE_DIR", str(tmp_path / "cache"))
    s3_process.requests()
    yield s3_process
    s3_process.fault(times=0)
    # No client went looking for an instance's credentials.
    assert not [line for line in s3_process.requests() if " /latest/" in line]


@pytest.fixture
def bucket(s3):
    return s3.make_bucket(f"test-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def machine(bucket, monkeypatch, tmp_path):
    """Opens the store as a machine that has never seen it."""

    def open_store(url=f"{bucket}/loft"):
        with monkeypatch.context() as patch:
            patch.setenv("TICKLOFT_CACHE_DIR", str(tmp_path / uuid.uuid4().hex))
            return tickloft.open(url)

    return open_store
