"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pgmiss

ROOT = Path(pgmiss.__file__).parent
# A part may import only from earlier lines. A module belongs to the longest name that it starts with.
LAYERS = """
    __version__ errors
    settings core
    kernels evaluation synthetic
    core.executors networks db meaning
    imputation.methods ingest report
    inference prediction
    imputation
    jobs
    worker
    api
    cli
    __init__ __main__
"""
RANK = {part: rank for rank, line in enumerate(LAYERS.splitlines()) for part in line.split()}
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in ROOT.rglob("*.py")
}


def part_of(name):
    return max((part for part in RANK if f"{name}.".startswith(f"{part}.")), key=len)


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "pgmiss":
            yield from (f"{node.module}.{each.name}".removeprefix("pgmiss.") for each in node.names)


def test_a_part_imports_only_what_lies_below_it():
    upward = [
        (module, name)
        for module, file in FILES.items()
        for name in imported(file)
        if part_of(name) != part_of(module) and RANK[part_of(name)] >= RANK[part_of(module)]
    ]
    assert upward == []


def test_every_sql_file_is_installed():
    folder = ROOT.parent / "sql"
    found = [file.relative_to(folder).as_posix() for file in folder.rglob("*.sql")]
    assert {*found} == {"install/before.sql", *(folder / "order.txt").read_text().split()}


def test_the_catalog_imports_no_numerical_library():
    code = "import sys; from pgmiss.db import catalog, datasets, queue, server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "psycopg" in loaded
    assert not {"numba", "numpy", "pandas", "pyarrow"} & set(loaded)


def test_only_the_db_package_names_the_private_schema():
    naming = [module for module, file in FILES.items() if "pgmiss_private" in file.read_text()]
    assert {part_of(module) for module in naming} == {"db"}
