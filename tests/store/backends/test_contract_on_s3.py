"""The store's own tests, run on S3."""

import inspect

import pytest

import tickloft
from tests.read import test_reads
from tests.read.test_reads import history  # noqa: F401
from tests.store import test_concurrency, test_history


@pytest.fixture
def loft(bucket):
    return tickloft.open(f"{bucket}/loft")


test_racing = test_concurrency.test_four_processes_race_to_create_and_write_one_store

for module in (test_history, test_reads):
    for name, test in vars(module).items():
        if name.startswith("test_") and "loft" in inspect.signature(test).parameters:
            globals()[name] = test
