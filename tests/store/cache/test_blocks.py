import os
import time
from contextlib import nullcontext

import numpy as np
import pytest

from tickloft.store.cache.blocks import BLOCK_BYTES, BlockFile, DamagedError, write_blocks

VALUES = np.random.default_rng(1).integers(0, 2**31, 40 * 1024, np.int32)
# Out of order, with two in one block, and far enough apart that blocks between them are skipped.
STARTS, STOPS = np.array([[30_000, 10, 700, 9_000], [32_500, 600, 1_500, 9_001]])
BLOCKS_READ = {0, 1, 8, 29, 30, 31}


def scattered(path, mapped):
    file = BlockFile(path)
    with file.mapped() if mapped else nullcontext(file) as entry:
        values, starts = entry.read_each("values", STARTS, STOPS)
    return [values[at : at + n].tolist() for at, n in zip(starts, STOPS - STARTS, strict=True)]


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("byte", [0, 3, BLOCK_BYTES - 1])
def test_a_scattered_read_notices_damage_in_just_the_blocks_that_it_uses(tmp_path, mapped, byte):
    path = tmp_path / "entry"
    with path.open("wb") as file:
        write_blocks(file, {}, {"values": VALUES})
    sound = path.read_bytes()
    for block in range(40):
        damaged = bytearray(sound)
        damaged[block * BLOCK_BYTES + byte] ^= 16
        path.write_bytes(damaged)
        if block in BLOCKS_READ:
            with pytest.raises(DamagedError):
                scattered(path, mapped)
        else:
            wanted = [
                VALUES[start:stop].tolist() for start, stop in zip(STARTS, STOPS, strict=True)
            ]
            assert scattered(path, mapped) == wanted


@pytest.mark.parametrize("read", ["read", "read_few", "read_each"])
def test_a_block_that_was_found_sound_is_checked_again_once_its_file_is_written(tmp_path, read):
    path = tmp_path / "entry"
    with path.open("wb") as file:
        write_blocks(file, {}, {"values": VALUES})
    time.sleep(0.1)  # a file that was only just written is not trusted to be unchanged
    file, before = BlockFile(path), path.stat()

    def value():
        with file.mapped() as entry:
            if read == "read_each":
                values, starts = entry.read_each("values", STARTS, STOPS)
                return values[starts[1]]
            rows = (10, 11) if read == "read" else ([(10, 11)],)
            return getattr(entry, read)("values", *rows)[0]

    assert value() == value() == VALUES[10]
    with path.open("r+b") as content:
        content.seek(40)
        content.write(b"junk")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for pause in (0, 0.1, 0):
        time.sleep(pause)
        with pytest.raises(DamagedError):
            value()
