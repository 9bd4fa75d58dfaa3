"""Every writing verb, stopped short by kill -9 or a full disk.

TICKLOFT_KILLS=200 asks for that many kills, and for as many full disks of each sort.
"""

import os
import random

import pytest

from tests.faults.injection import (
    KILLED,
    Child,
    at_each_step,
    be_killed,
    disk_full_from,
    run_out_of_file_size,
)
from tests.faults.inspection import assert_other_tools_agree, assert_sound, result_of, store_of
from tests.faults.verbs import VERBS
from tickloft import TickloftError

KILLS = int(os.environ.get("TICKLOFT_KILLS", 0))
ROUNDS = [(verb, turn) for turn in range(-(-KILLS // len(VERBS)) or 1) for verb in VERBS]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def assert_recovers(site, verb, expected):
    store, left = store_of(site, verb), result_of(site, verb)
    assert left in expected.states
    if left:
        assert_sound(store)
    if verb != "restore" or not left:  # a finished restore is a store, and is not overwritten
        VERBS[verb](site)
    assert result_of(site, verb) == expected.after
    if not verb.startswith("export"):
        assert_other_tools_agree(store)


def assert_explained(outcome, *causes):
    """A verb may finish all the same, if what failed was dispensable."""
    if isinstance(outcome, Exception):
        assert isinstance(outcome, TickloftError), repr(outcome)
        assert any(cause in str(outcome) for cause in causes), str(outcome)


def killed_site(new_site, environment, verb, step, delay=0):
    """A site at which the verb was killed, at this step or, if it finished first, an earlier one.

    A delayed kill may come too late, and the number of steps varies with the timing of threads.
    """
    while True:
        site = new_site()
        if (outcome := Child(environment, be_killed, site, verb, step, delay).outcome()) == KILLED:
            return site
        assert (step or delay) and not isinstance(outcome, Exception), repr(outcome)
        step, delay = step if delay else step * 3 // 4, 0


@posix
@pytest.mark.parametrize(("verb", "turn"), ROUNDS)
def test_a_kill(verb, turn, new_site, undisturbed, environment):
    expected, chance = undisturbed(verb), random.Random(f"{verb} {turn}")
    step, delay = chance.randrange(len(expected.steps)), chance.choice([0, 0.0003, 0.001, 0.003])
    site = killed_site(new_site, environment, verb, step, delay)
    assert_recovers(site, verb, expected)


@pytest.mark.parametrize(("verb", "turn"), ROUNDS)
def test_a_disk_that_fills(verb, turn, site, undisturbed, environment):
    expected, outcome = undisturbed(verb), None
    writes = [number for number, needs_space in enumerate(expected.steps) if needs_space]
    with at_each_step(site, disk_full_from(random.Random(f"{turn} {verb}").choice(writes))):
        try:
            VERBS[verb](site)
        except Exception as error:
            outcome = error
    assert_explained(outcome, "No space left")
    assert outcome or result_of(site, verb) == expected.after
    assert_recovers(site, verb, expected)


@posix
@pytest.mark.parametrize(("verb", "turn"), ROUNDS if KILLS else ROUNDS[::11])
def test_a_write_that_the_system_cuts_short(verb, turn, site, undisturbed, environment):
    limit = int(20 * 200 ** random.Random(f"{verb}{turn}").random())
    outcome = Child(environment, run_out_of_file_size, site, verb, limit).outcome()
    assert_explained(outcome, "File too large", "disk I/O error")
    assert outcome or result_of(site, verb) == undisturbed(verb).after
    assert_recovers(site, verb, undisturbed(verb))
