"""Compiled kernels are kept between processes, and never outlive the source that they came from."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pgmiss

CALLER = """
from pgmiss.kernels.callee import answer
from pgmiss.kernels.runtime import kernel

@kernel
def ask():
    return answer()

print(ask(), "cached" if ask.stats.cache_hits else "compiled")
"""
CALLEE = """
from pgmiss.kernels.runtime import kernel

@kernel
def answer():
    return {}
"""


def test_a_change_in_a_callees_file_alone_recompiles(tmp_path):
    def ask():
        command = [sys.executable, "-B", "-c", "import pgmiss.kernels.caller"]
        environment = os.environ | {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(pgmiss.__file__).parent, tmp_path / "pgmiss", ignore=ignored)
    (copy / "kernels/caller.py").write_text(CALLER)
    (copy / "kernels/callee.py").write_text(CALLEE.format(1))
    assert [ask(), ask()] == ["1 compiled", "1 cached"]
    (copy / "kernels/callee.py").write_text(CALLEE.format(2))
    assert ask() == "2 compiled"
