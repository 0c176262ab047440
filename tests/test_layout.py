"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import pgmiss

ROOT = Path(pgmiss.__file__).parent
# A part may import only from earlier lines.
LAYERS = """
    __version__ errors defaults results
    panel options pooling
    kernels storage fills evaluation cohort devices diaries readers
    executors networks db witnesses
    imputers settings report
    predictors intervals draws loading
    model outcome_model
    gate
    pipeline outcome_pipeline frames
    assessment transformer
    worker
    dataset
    client
    cli
    __init__ __main__
"""
RANK = {part: rank for rank, line in enumerate(LAYERS.splitlines()) for part in line.split()}


def imported(node):
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "pgmiss":
        yield from node.module.split(".")[1:2] or [each.name for each in node.names]
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


@pytest.mark.parametrize("part", sorted(RANK.keys() - {"__version__"}))
def test_a_part_imports_only_what_lies_below_it(part):
    files = list((ROOT / part).rglob("*.py")) or [ROOT / f"{part}.py"]
    used = {name for file in files for name in imported(ast.parse(file.read_text()))}
    assert [name for name in used - {part} if RANK[name] >= RANK[part]] == []


def test_every_part_has_a_place():
    assert {
        file.relative_to(ROOT).parts[0].removesuffix(".py") for file in ROOT.rglob("*.py")
    } <= RANK.keys()
