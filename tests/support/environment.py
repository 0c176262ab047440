"""Where the suite runs, and the variables that change it.

PGMISS_TEST_PROGRAMS names the bin folder of another PostgreSQL to run in place of the bundled one.
PGMISS_TEST_POOLER=1 puts PgBouncer between pgmiss and it. PGMISS_TEST_LONG=1 runs the long forms.
"""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
PGMISS = [sys.executable, "-m", "pgmiss"]
LONG = bool(os.environ.get("PGMISS_TEST_LONG"))
PROGRAMS = Path(folder) if (folder := os.environ.get("PGMISS_TEST_PROGRAMS")) else None


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"{path} is not beside the checkout")
    return SHARED / path
