"""The modules of a room must not import each other in a circle, even inside functions."""

import graphlib

import grimp
import pytest


@pytest.mark.parametrize("room", ["store", "audit"])
def test_no_circles(room):
    graph = grimp.build_graph("tickloft", cache_dir=None)
    modules = graph.find_descendants(f"tickloft.{room}")
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == modules
