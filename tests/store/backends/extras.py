import os
from importlib.util import find_spec

import pytest


def require(*modules):
    """Skip where one is not installed, unless this run must leave nothing out."""
    if missing := [module for module in modules if find_spec(module) is None]:
        reason = f"needs {', '.join(missing)}; install the dev group"
        if os.environ.get("TICKLOFT_REQUIRE_ALL") == "1":
            pytest.fail(reason)
        pytest.skip(reason)
