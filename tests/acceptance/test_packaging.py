"""An installed copy works, away from the checkout. Dependencies are this venv's."""

import os
import subprocess
import sys

import pytest

from tests.support.environment import LONG, PGMISS, ROOT


@pytest.mark.parametrize("source", ["wheel", "git"] if LONG else ["wheel"])
def test_an_installed_copy_has_all_its_files(source, tmp_path, visits):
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
    assert "no dataset" in subprocess.check_output([*PGMISS, "status"], **away)
    if source == "wheel":
        installed = (tmp_path / "site/pgmiss").rglob("*.py")
        assert {
            each.relative_to(tmp_path / "site") for each in installed if "_schema" not in each.parts
        } == {each.relative_to(ROOT) for each in (ROOT / "pgmiss").rglob("*.py")}
        visits.to_csv(tmp_path / "v.csv", index=False)
        for command, said in (
            ("load d v.csv --kind visits --subject id --time day", "rows"),
            ("train d --method linear", "Published model"),
            ("report d -o d.html", "d.html"),
        ):
            assert said in subprocess.check_output([*PGMISS, *command.split()], **away)
