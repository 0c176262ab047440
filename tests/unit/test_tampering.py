"""A stored model with wrong arrays may give an error, but never a crash."""

import subprocess
import sys

from tests.support.environment import LONG, ROOT


def test_no_change_to_a_models_arrays_crashes_a_kernel():
    """In a process of its own, since the failure would be a segmentation fault."""
    done = subprocess.run(
        [sys.executable, ROOT / "tests/support/tampering.py", "all" if LONG else "some"],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout[-300:] + done.stderr[-2000:]
