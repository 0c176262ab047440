"""The report: what it shows, what it keeps private, and how a real browser draws it."""

import base64
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import pgmiss
from tests.support.data import KEYS

ODD = "<script>document.title='ran'</script>$\\x$ 心拍"


def all_text(path):
    page = path.read_text("utf-8")
    return re.sub(r"base64,([^\"]+)", lambda found: base64.b64decode(found[1]).decode(), page)


def sections(page):
    return re.findall(r'<section id="(\w+)"', page)


@pytest.fixture(scope="module")
def wear_template(template):
    def build(db, sql):
        rows = pgmiss.make_readings(6, 50).replace({"variable": {"heart_rate": ODD}})
        rows.loc[(rows["person"] == 1) & (rows["device"] == "watch"), "device"] = (
            "Patient_1's watch"
        )
        rows["person"] = "Patient_" + rows["person"].astype(str)
        keys = {
            "kind": "readings",
            "subject": "person",
            "time": "at",
            "timezone": "UTC",
            "amount": ["steps"],
            "level": ["*"],
        }
        dataset = db.load("d", rows, **keys, outcome="steps", threshold=8000, horizon="1 day")
        dataset.train("linear", predictor="logistic", force=True)

    return template(build)


@pytest.fixture
def wear(wear_template, db):
    return db.dataset("d")


def test_the_report_names_no_subject_unless_asked(wear, tmp_path, cli):
    page = all_text(wear.report(tmp_path / "a.html"))
    assert sections(page) == [
        "gaps",
        "inferred",
        "methods",
        "timeline",
        "distributions",
        "agreement",
        "outcome",
        "calibration",
    ]
    assert "Patient_" not in page
    assert "<script" not in page
    cli("report", "d", "-o", tmp_path / "b.html", "--subject", "Patient_2")
    assert "Subject Patient_2, over time" in all_text(tmp_path / "b.html")
    assert "no such subject" in cli(
        "report", "d", "-o", tmp_path / "c.html", "--subject", "x' or '1", status=1
    )


def test_a_level_that_one_subject_has_is_not_shown(db, tmp_path):
    rows = pd.DataFrame(
        {
            "id": np.arange(12) // 4,
            "day": np.arange(12) % 4,
            "carer": ["Carer_1", "Carer_1", None, "none"] + ["none"] * 8,
        }
    )
    dataset = db.load("d", rows, **KEYS)
    assert sections(all_text(dataset.report(tmp_path / "a.html"))) == ["gaps"]
    dataset.train("last")
    page = all_text(dataset.report(tmp_path / "a.html"))
    assert "(rare)" in page
    assert "Carer_1" not in page


def test_a_browser_shows_the_page_and_runs_nothing(wear, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    page, picture = wear.report(tmp_path / "a.html"), tmp_path / "a.png"
    assert all(
        url.startswith("data:")
        for url in re.findall(r'(?:src|href)="([^"]*)', page.read_text("utf-8"))
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += ["--dump-dom", f"--screenshot={picture}", "--window-size=1000,3200"]
    shown = subprocess.run(
        [browser, *flags, page.as_uri()], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    assert "<title>d: missing data</title>" in shown
    assert "&lt;script&gt;" in shown
    # The charts' orange appears all down the page only if the browser could draw them.
    orange = (abs(imread(picture)[..., :3] * 255 - [224, 123, 26]) < 3).all(axis=2).any(axis=1)
    assert len(set(np.flatnonzero(orange) // 300)) >= 6
