import importlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import tickloft
import tickloft.loft
import tickloft.write.imports.routing
from tests.sources.vendors.isolation import closed_port, no_real_vendors, states  # noqa: F401
from tickloft.cli import main

# The threads of XGBoost, and of NumPy in each child, would spin on cores that other workers need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real vendor files, which may not be redistributed and so live beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the vendors' sample files are not beside the checkout")
    return folder


@pytest.fixture
def loft(tmp_path):
    return tickloft.open(tmp_path / "loft")


SMALL_SIZES = {
    "store.cache.segments.SEGMENT_ROWS": 4500,
    "store.cache.segments._BRIEF_DAYS": 7,
    "store.files.slabs._KEYS_A_BAND": 5,
    "store.cache.making.MARK_ROWS": 64,
    "read.cache.time_copy.MARK_ROWS": 64,
    "kernels.order._SLICE_ROWS": 700,
    "read.scan.decoding._BULK_ROWS": 8000,
    "read.scan.stored._WIDE_SYMBOLS": 4,
    "read.scan.stored._PIECE_ROWS": 500,
    "read.scan.stored._LIGHT_ROWS": 500,
    "read.cache.time_copy._SMALLEST_PIECE": 100,
    "read.cache.symbol_copy.FEW_RUNS": 4,
    "read.scan.stored.FEW_RUNS": 4,
    "read.cache.symbol_copy._LONG_RUN": 50,
    "store.cache.blocks.BLOCK_BYTES": 64,
    "write.rows.spool._HELD_BYTES": 0,
    "write.rows.spool._SAMPLE_EVERY": 16,
}


@pytest.fixture
def small_files(monkeypatch):
    shrink_sizes(monkeypatch)


def shrink_sizes(monkeypatch):
    """Sizes a thousand times smaller, so that a few rows span many files, windows and spills."""
    importlib.import_module("tickloft.store.upkeep.compaction")
    for name in SMALL_SIZES:
        importlib.import_module(f"tickloft.{name.rpartition('.')[0]}")
    for name, module in list(sys.modules.items()):
        for size, rows in (("FILE_ROWS", 1000), ("SMALL_ROWS", 250)):
            if name.startswith("tickloft.") and hasattr(module, size):
                monkeypatch.setattr(module, size, rows)
    for name, value in SMALL_SIZES.items():
        monkeypatch.setattr(f"tickloft.{name}", value)


@pytest.fixture
def cli(capsysbinary):
    """Runs a command in this process, and gives its exit code, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = capsysbinary.readouterr()
        return SimpleNamespace(code=stopped.value.code, out=out, err=err.decode())

    return run
