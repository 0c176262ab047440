"""Reading a TOML file of schedules."""

from pathlib import Path
from typing import Any

import msgspec

from pgmiss.errors import InputError
from pgmiss.settings.toml import read_toml


class Schedule(msgspec.Struct, forbid_unknown_fields=True):
    """The arguments of `pgmiss.schedule` in SQL, in their order."""

    dataset: str
    task: str
    cron: str
    timezone: str = "UTC"
    method: str | None = None
    options: dict[str, Any] | None = None
    predictor: str | None = None
    predictor_options: dict[str, Any] | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    schedule: list[Schedule]


def read(path: Path) -> list[Schedule]:
    try:
        return msgspec.convert(read_toml(path), _File).schedule
    except msgspec.ValidationError as error:
        raise InputError(
            f"{path}: {error}. It must hold [[schedule]] tables with dataset, task and cron, and "
            f"may give {', '.join(Schedule.__struct_fields__[3:])}."
        ) from None
