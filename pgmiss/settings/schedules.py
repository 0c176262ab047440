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


def read(path: Path) -> list[Schedule]:
    document = read_toml(path)
    if list(document) != ["schedule"] or not isinstance(document["schedule"], list):
        raise InputError(f"{path} must hold [[schedule]] tables, and nothing else.")
    schedules: list[Schedule] = []
    try:
        for entry in document["schedule"]:
            schedules.append(msgspec.convert(entry, Schedule))
    except msgspec.ValidationError as error:
        raise InputError(
            f"{path}, schedule {len(schedules) + 1}: {error}. Give dataset, task and cron as text "
            f"in quotes. It may also have {', '.join(Schedule.__struct_fields__[3:])}."
        ) from None
    return schedules
