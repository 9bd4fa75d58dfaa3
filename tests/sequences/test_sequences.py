"""Random sequences of writes, curation and exports, on a store and on a plain model.

TICKLOFT_SEQUENCES sets how many are run, and TICKLOFT_SEED which.
"""

import os
import random
import shutil

from tests.sequences.machine import Machine, World

SEQUENCES = int(os.environ.get("TICKLOFT_SEQUENCES", "25"))
SEED = os.environ.get("TICKLOFT_SEED", "0")
NEW_STEPS = 3
LONGEST = 30
KEPT = 4


def test_the_store_agrees_with_the_model(tmp_path):
    """Each sequence adds steps to a copy of an earlier one's store, so long ones cost little."""
    chance, ends = random.Random(SEED), []
    for number in range(SEQUENCES):
        folder, world, length = tmp_path / str(number), World(), 0
        if ends and chance.random() > 0.03:
            earlier, world, length = ends[-1] if chance.random() < 0.6 else chance.choice(ends)
            shutil.copytree(earlier / "loft", folder / "loft")
        machine = Machine(folder, world, f"{SEED} {number}")
        try:
            for _ in range(NEW_STEPS):
                machine.step()
                machine.check()
        except Exception as error:
            calls = "\n".join(machine.world.history)
            error.add_note(f"Sequence {number} of seed {SEED}, in {folder}:\n{calls}")
            raise
        ends.append((folder, machine.world, length + NEW_STEPS))
        if length + NEW_STEPS >= LONGEST:
            ends, spent = [], ends
        else:
            ends, spent = ends[-KEPT:], ends[:-KEPT]
        for old, _, _ in spent:
            shutil.rmtree(old)
