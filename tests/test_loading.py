"""Loading the library leaves the garbage collector as the program had set it."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(enabled):
    program = f"""
import gc, tickloft
gc.{"enable" if enabled else "disable"}()
tickloft.Loft
print(gc.isenabled(), gc.get_freeze_count())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.split() == [str(enabled), "0"]
