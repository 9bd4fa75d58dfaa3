"""Keeps the parser's compiled code on disk, and runs it without importing Numba.

Numba's own cache takes 0.4 s to open in each new process, which is longer than a day of ticks
takes to import. llvmlite, on which Numba is built, loads the same code in a tenth of that.
"""

from __future__ import annotations

import ctypes
import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tickloft import atomic

_ENTRY = "tickloft_parse"
_loading = threading.Lock()


def call_kernel(arrays: Sequence[NDArray[Any]], numbers: Sequence[int]) -> int:
    """`kernel.parse` of these contiguous arrays, then these numbers. It releases the GIL."""
    with _loading:
        address = _engine().get_function_address(_ENTRY)
    kinds = [ctypes.c_void_p] * len(arrays) + [ctypes.c_int64] * len(numbers)
    function = ctypes.CFUNCTYPE(ctypes.c_int64, *kinds)(address)
    return int(function(*(array.ctypes.data for array in arrays), *numbers))


@cache
def _engine() -> Any:
    """LLVM's engine. It owns the memory that holds the code, so it is cached for good."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # No processor is named, so the code suits every machine that shares this home folder.
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(opt=3, jit=True)
    path = _cache_file(f"{machine.triple} {llvm.llvm_version_info}")
    if (code := _load(path)) is None:
        code = _compile(machine, path)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _cache_file(target: str) -> Path:
    from platformdirs import user_cache_path

    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    name = hashlib.sha256(target.encode() + sources).hexdigest()[:32]
    return user_cache_path("tickloft", appauthor=False) / "parser" / name


def _load(path: Path) -> bytes | None:
    """None if the file is absent or damaged."""
    with suppress(OSError):
        saved = path.read_bytes()
        if hashlib.sha256(saved[32:]).digest() == saved[:32]:
            return saved[32:]
    return None


def _compile(machine: Any, path: Path) -> bytes:
    import llvmlite.binding as llvm

    from tickloft.sources.plain_csv.kernel import parse

    module = llvm.parse_assembly(parse.inspect_llvm())
    module.get_function(parse.native_name).name = _ENTRY
    # With all else private, the optimiser sees that the loop cannot fail, and drops the calls
    # into Python that would report it.
    for part in (*module.functions, *module.global_variables):
        if not part.is_declaration and part.name != _ENTRY:
            part.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    code = bytes(machine.emit_object(module))
    # Code that calls other functions would work only where Numba is imported, so it is not saved.
    if all(part.name.startswith("llvm.") for part in module.functions if part.is_declaration):
        with suppress(OSError), atomic.replacing(path) as draft:
            draft.write_bytes(hashlib.sha256(code).digest() + code)
    return code
