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

# These are refused before any file is read.
ABOUT_ARGUMENTS = ("test_malformed_arguments", "test_a_missing_pandas_time_is_no_bound")

for module in (test_history, test_reads):
    globals().update(
        (name, test)
        for name, test in vars(module).items()
        if name.startswith("test_") and name not in ABOUT_ARGUMENTS
        if "loft" in inspect.signature(test).parameters
    )
