"""Test data has the subject in `id` and the time in `day`."""

from pgmiss.api.frames import Roles

KEYS = {"kind": "visits", "subject": "id", "time": "day"}


def panel_of(frame):
    """Of a frame with the keys `id` and `day`."""
    return Roles("id", "day", (), (), (), (), (), {}).settle(frame).read(frame)[0]
