"""How a loaded table keeps a censored value: as NULL, with <0.6 in a column of text beside it."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import count

import pyarrow as pa

from pgmiss.ingest.batch import Batch, Metadata
from pgmiss.ingest.column_names import MAX_NAME_BYTES
from pgmiss.ingest.load.request import Request
from pgmiss.ingest.parsing import censored, limits
from pgmiss.ingest.parsing.profile import Profile
from pgmiss.ingest.parsing.sql_types import NUMBER_TYPES, TEXT


def is_named_as_one(name: str) -> bool:
    return bool(re.search(r"_censored(_\d+)?$", name))


def stated(request: Request, variables: Metadata) -> dict[str, str]:
    """Each variable's censored_column, as far as the settings or the dataset have one."""
    stored = {name: row.censored_column for name, row in request.stored.items()}
    given = {name: own.get("censored_column", stored.get(name)) for name, own in variables.items()}
    return {name: beside for name, beside in (stored | given).items() if beside}


def choose(
    request: Request, profile: Profile, types: Mapping[str, str], known: Mapping[str, str]
) -> dict[str, str]:
    """The censored_column of each variable that needs one. `known` is what `stated` gives.

    A file may bring that column along, as an export does.
    """
    besides: dict[str, str] = {}
    types = {n: request.stored_types[n] for n in known if n in request.stored_types} | dict(types)
    for name, kind in types.items():
        is_measured = kind in NUMBER_TYPES and profile.roles.get(name) in (None, "continuous")
        if not is_measured or name in besides.values():
            continue
        if name in known:
            besides[name] = known[name]
            continue
        taken = {*request.stored_types, *known.values(), *besides.values()}
        beside = next(n for n in _names(name) if _is_free(n, profile, taken))
        has_bounds = request.report.censored == "bounds" and profile.columns[name].censored_rows
        if has_bounds or beside in types:
            besides[name] = beside
    in_file = profile.columns.keys()
    return {name: beside for name, beside in besides.items() if in_file & {name, beside}}


def _names(variable: str) -> Iterator[str]:
    for number in count(1):
        suffix = "_censored" if number == 1 else f"_censored_{number}"
        yield variable.encode()[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def _is_free(name: str, profile: Profile, taken: Collection[str]) -> bool:
    """Whether the file has no such column, or one with nothing but censored values."""
    if name in taken or profile.roles.get(name) not in (None, "carried"):
        return False
    column = profile.columns.get(name)
    return column is None or column.censored_rows == column.counts["present"]


def with_columns(
    types: Mapping[str, str], besides: Mapping[str, str], stored: Mapping[str, str]
) -> dict[str, str]:
    """`types` with both columns of each pair, next to each other."""
    result: dict[str, str] = {}
    for name, kind in ({**types} | {n: stored[n] for n in besides if n not in types}).items():
        if name not in besides.values():
            result |= {name: kind} | ({besides[name]: TEXT} if name in besides else {})
    return result


def moved(batch: Batch, besides: Mapping[str, str], profile: Profile) -> Batch:
    """The batch with each censored value taken from its variable's column to the one beside it."""
    for name, beside in besides.items():
        if name in batch.columns:
            batch, found = censored.separate(batch, name, profile)
            text = limits.spelled(*found) if found else pa.nulls(len(batch), pa.string())
            batch = batch.with_columns({beside: text})
    return batch
