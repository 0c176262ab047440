"""The demo runs from an installed copy, away from the checkout. Dependencies are this venv's."""

import os
import subprocess
import sys

import pytest
from conftest import PGMISS, ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(source, tmp_path):
    if source == "wheel":
        build = ["build", "--no-isolation", "--outdir", tmp_path, ROOT]
        subprocess.check_output([sys.executable, "-m", *build])
        [target] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        target = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    options = ["--no-deps", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.check_output([sys.executable, "-m", "pip", "install", *options, target])
    away = {
        "cwd": tmp_path,
        "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        "text": True,
    }
    where = subprocess.check_output([sys.executable, "-c", "import pgmiss; print(pgmiss)"], **away)
    assert str(tmp_path / "site") in where
    command, said = ("demo", "Published model") if source == "wheel" else ("status", "no dataset")
    assert said in subprocess.check_output([*PGMISS, command], **away)
