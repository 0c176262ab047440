"""The SQL that is generated from the table of settings: that table, and the functions whose
arguments they are."""

import json
from collections.abc import Mapping

from psycopg.sql import quote

from pgmiss.settings import DATASET, SCOPES, SOURCE, VARIABLE
from pgmiss.settings.definition import Setting

_TABLE = """
create or replace function pgmiss_private.settings()
returns table (scope text, name text, choices text[], kinds text[], invalidates text[], means jsonb)
language sql immutable as $$
    select * from jsonb_to_recordset({rows}) as setting (
        scope text, name text, choices text[], kinds text[], invalidates text[], means jsonb)
$$;
"""
_FUNCTION = """
create or replace function pgmiss.{name}({arguments})
returns void language plpgsql set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
begin
    perform pgmiss_private.{call}
    from (select {names}) given, jsonb_strip_nulls(to_jsonb(given)) options;
end $$;
comment on function pgmiss.{name} is {comment};
"""
_RESET = "NULL leaves one as it is, and reset clears those that it names."


def settings_table() -> str:
    """Defines pgmiss_private.settings(), with a row for each setting that SQL takes."""
    rows = [
        {"scope": scope, "name": each.sql_name, "choices": each.choices or None}
        | {"kinds": each.kinds, "invalidates": each.invalidates, "means": each.means}
        for scope in ("dataset", "variable", "source")
        for each in SCOPES[scope].values()
    ]
    return _TABLE.format(rows=quote(json.dumps(rows)))


def public_functions() -> str:
    return (
        _function(
            "attach",
            {"name": "text", "source": "regclass"},
            SOURCE,
            "attach(name, source, false, options)",
            "Make a dataset of a table or view, which is never changed. "
            "Call it again to take in new columns.",
        )
        + _function(
            "set_dataset",
            {"name": "text"},
            DATASET,
            "change_settings(name, null, options, reset)",
            f"Change a dataset's settings. {_RESET}",
        )
        + _function(
            "set_variable",
            {"name": "text", "variable": "text"},
            VARIABLE,
            "change_settings(name, variable, options, reset)",
            f"Change a variable's settings. {_RESET}",
        )
    )


def _function(
    name: str, required: dict[str, str], settings: Mapping[str, Setting], call: str, comment: str
) -> str:
    given = {each.sql_name: each.form.sql for each in settings.values()}
    types = required | given | ({} if name == "attach" else {"reset": "text[]"})
    arguments = (f"{n} {types[n]}{'' if n in required else ' default null'}" for n in types)
    return _FUNCTION.format(
        name=name,
        arguments=", ".join(arguments),
        call=call,
        names=", ".join(f"{each} as {each}" for each in given),
        comment=quote(comment),
    )
