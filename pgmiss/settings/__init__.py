"""Every setting of a dataset, defined once in table.py."""

from pgmiss.settings import table
from pgmiss.settings.definition import settings_of

VARIABLE = settings_of(table.VariableSettings)
DATASET = settings_of(table.DatasetSettings)
CHANGES = settings_of(table.Changes)
SOURCE = settings_of(table.SourceSettings)
TABLE = settings_of(table.TableSettings)
FILE = settings_of(table.FileSettings)

# Each setting under the narrowest of its scopes.
SCOPES = {
    "dataset": DATASET,
    "variable": VARIABLE,
    "source": {name: each for name, each in SOURCE.items() if name not in DATASET},
    "file": {name: each for name, each in FILE.items() if name not in SOURCE},
    "table": {name: each for name, each in TABLE.items() if name not in SOURCE},
}
CODES = tuple(name for name in VARIABLE if name.endswith("_codes"))
