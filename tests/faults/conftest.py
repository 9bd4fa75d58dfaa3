import shutil
from functools import cache
from itertools import count

import pytest

from tests.faults.injection import at_each_step
from tests.faults.inspection import result_of, tables
from tests.faults.verbs import VERBS, Site, furnish, surroundings
from tests.sources.vendors.isolation import KEY
from tests.sources.vendors.market import Market
from tests.sources.vendors.simulated import Tiingo


@pytest.fixture(scope="package")
def vendor():
    market = Market()
    market.add("VVV")
    with Tiingo(market) as server:
        yield server


@pytest.fixture
def environment(vendor, no_real_vendors, tmp_path):
    """In force here, and to be handed to children."""
    settings = {
        "TICKLOFT_TIINGO_URL": vendor.url,
        "TIINGO_API_KEY": KEY,
        "TICKLOFT_STATE": str(tmp_path / "state"),
        "no_proxy": "127.0.0.1",
    }
    with surroundings(settings):
        yield settings


@pytest.fixture(scope="package")
def new_site(tmp_path_factory):
    """Gives a fresh copy of the furnished site."""
    root, numbers = tmp_path_factory.mktemp("sites"), count()
    furnish(Site(root / "original"))
    return lambda: Site(shutil.copytree(root / "original", root / str(next(numbers))))


@pytest.fixture
def site(new_site):
    return new_site()


class Undisturbed:
    """A verb's run with nothing going wrong: its steps, and each state that it passes through."""

    def __init__(self, site, verb):
        before, first = result_of(site, verb), site.loft.version
        with at_each_step(site, lambda *_: None) as self.steps:
            VERBS[verb](site)
        self.after, last = result_of(site, verb), site.loft.version
        between = [before | {"tables": tables(site.loft, n)} for n in range(first + 1, last)]
        self.states = [before, *between, self.after]
        assert before != self.after or last > first


@pytest.fixture(scope="package")
def undisturbed(new_site):
    return cache(lambda verb: Undisturbed(new_site(), verb))
