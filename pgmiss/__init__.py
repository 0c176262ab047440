"""pgmiss: the missing-data layer for longitudinal health data in PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgmiss.errors import DatabaseError, InputError, PgmissError

if TYPE_CHECKING:
    from pgmiss.client import Database, Dataset, connect
    from pgmiss.cohort import make_cohort
    from pgmiss.devices import make_readings
    from pgmiss.diaries import make_surveys
    from pgmiss.frames import impute
    from pgmiss.pooling import pool
    from pgmiss.transformer import Imputer

__version__ = "0.3.0"
__all__ = [
    "Database",
    "DatabaseError",
    "Dataset",
    "Imputer",
    "InputError",
    "PgmissError",
    "connect",
    "impute",
    "make_cohort",
    "make_readings",
    "make_surveys",
    "pool",
]

# Imported on first use, so that `pgmiss --help` waits for no NumPy, Numba or driver.
_HOMES = {
    "Database": "client",
    "Dataset": "client",
    "connect": "client",
    "make_cohort": "cohort",
    "make_readings": "devices",
    "make_surveys": "diaries",
    "impute": "frames",
    "pool": "pooling",
    "Imputer": "transformer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgmiss' has no attribute {name!r}")
    return getattr(import_module(f"pgmiss.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
