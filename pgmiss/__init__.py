"""pgmiss: the missing-data layer for longitudinal health data in PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgmiss.errors import DatabaseError, DataWarning, InputError, PgmissError

if TYPE_CHECKING:
    from pgmiss.api.database import Database, connect
    from pgmiss.api.dataset import Dataset
    from pgmiss.api.frames import impute
    from pgmiss.api.transformer import Imputer
    from pgmiss.inference.pooling import pool
    from pgmiss.synthetic.readings import make_readings
    from pgmiss.synthetic.surveys import make_surveys
    from pgmiss.synthetic.visits import make_cohort

__version__ = "0.3.0"
__all__ = [
    "DataWarning",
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
    "Database": "api.database",
    "Dataset": "api.dataset",
    "connect": "api.database",
    "impute": "api.frames",
    "Imputer": "api.transformer",
    "pool": "inference.pooling",
    "make_cohort": "synthetic.visits",
    "make_readings": "synthetic.readings",
    "make_surveys": "synthetic.surveys",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgmiss' has no attribute {name!r}")
    return getattr(import_module(f"pgmiss.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
