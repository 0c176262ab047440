"""Files of settings and of schedules."""

import tomllib
from pathlib import Path
from typing import Any

from pgmiss.errors import InputError

_MAX_BYTES = 10_000_000


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is over 10 MB")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {error}. It must be TOML, in UTF-8.") from None
