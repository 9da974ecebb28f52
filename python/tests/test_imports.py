"""The package's modules import each other one way, also for their types."""

import ast
from graphlib import TopologicalSorter

from conftest import ROOT


def test_no_modules_import_each_other_in_a_circle():
    imports = {
        path.stem: {node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom) and node.level}
        for path in ROOT.glob("python/src/clfleet/*.py")
    }
    order = list(TopologicalSorter(imports).static_order())  # which raises CycleError
    assert order.index("_protocol") < order.index("_fleet")
