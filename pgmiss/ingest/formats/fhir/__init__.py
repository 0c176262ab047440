"""FHIR R4 resources, from Bundles and NDJSON: as readings, or as a survey's answers.

This module finds the resources, `schema` checks each, and `resources` turns it into rows.
"""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pgmiss.errors import InputError
from pgmiss.ingest.batch import MAX_DEPTH, Batch, MalformedRow, Options
from pgmiss.ingest.formats import json_records
from pgmiss.ingest.formats.fhir.resources import Answers, Readings
from pgmiss.ingest.formats.fhir.schema import InvalidResourceError
from pgmiss.ingest.formats.files import extension

_BATCH_ROWS = 50_000
_INHERITED_MODIFIERS = ("implicitRules", "modifierExtension")


def defaults(path: Path, options: Options) -> dict[str, Any]:
    types = (r["resourceType"] for r, _ in _resources(path, options) if isinstance(r, dict))
    kind = options.get("kind") or ("readings" if "Observation" in types else "surveys")
    if kind not in ("readings", "surveys"):
        raise InputError("FHIR resources are loaded with --kind readings or --kind surveys.")
    return {"kind": kind, "subject": "subject", "time_column": "time"}


def batches(path: Path, keys: Collection[str], options: Options) -> Iterator[Batch]:
    builder = Readings(options) if options.get("kind") == "readings" else Answers(options)
    for at, (resource, progress) in enumerate(_resources(path, options), 1):
        if isinstance(resource, MalformedRow):
            builder.malformed.append(resource)
            continue
        name = f"{resource['resourceType']!a:.40} {resource.get('id', '')!a:.70}"
        number = f"{at} ({name})".replace("'", "")
        try:
            # A list first, so that a resource gives all of its rows or none.
            builder.rows += list(builder.rows_of(number, resource))
        except InvalidResourceError as error:
            builder.malformed.append(MalformedRow(number, json.dumps(resource), str(error)))
        if len(builder.rows) + len(builder.malformed) >= _BATCH_ROWS:
            yield builder.flush(progress)
    yield builder.flush(1)


def _resources(path: Path, options: Options) -> Iterator[tuple[Any, float]]:
    """Each resource or MalformedRow of a file or folder, with the fraction read so far."""
    files = [path]
    if path.is_dir():
        files = sorted(f for f in path.iterdir() if extension(f) in json_records.EXTENSIONS)
    if not files:
        raise InputError(f"{path} is a folder, with no FHIR files in it. Name a file.")
    for at, file in enumerate(files):
        for number, content, progress in json_records.read(file, options):
            for resource in _unbundle(content, number, {}, 0):
                yield resource, (at + progress) / len(files)


def _unbundle(resource: Any, number: int, patients: dict[str, str], depth: int) -> Iterator[Any]:
    """Flatten nested Bundles. `patients` maps an entry's fullUrl to Patient/ID, and references to
    it are rewritten, so that a subject has the same id in every Bundle."""
    if depth > MAX_DEPTH:
        raise json_records.too_deep(number)
    if isinstance(resource, MalformedRow):
        yield resource
    elif not isinstance(resource, dict) or not isinstance(resource.get("resourceType"), str):
        yield MalformedRow(number, json.dumps(resource), "is not a FHIR resource. Remove it.")
    elif resource["resourceType"] == "Bundle" and isinstance(resource.get("entry", []), list):
        entries = [entry for entry in _current_entries(resource) if "resource" in entry]
        patients = patients | {
            str(entry.get("fullUrl")): f"Patient/{key[1]}"
            for entry in entries
            if (key := _type_and_id(entry)) and key[0] == "Patient"
        }
        for entry in entries:
            yield from _unbundle(_with_modifiers(entry, resource), number, patients, depth + 1)
    else:
        focus = resource.get("focus")
        for each in (resource.get("subject"), *(focus if isinstance(focus, list) else ())):
            if isinstance(each, dict) and (patient := patients.get(str(each.get("reference", "")))):
                each["reference"] = patient
        yield resource


def _type_and_id(entry: dict[str, Any]) -> tuple[Any, Any] | None:
    resource = entry.get("resource")
    if isinstance(resource, dict) and "id" in resource:
        return resource.get("resourceType"), resource["id"]
    return None


def _current_entries(bundle: dict[str, Any]) -> list[dict[str, Any]]:
    """A history Bundle lists every version of a resource, the newest first. Keep only that one."""
    entries = [entry for entry in bundle.get("entry", ()) if isinstance(entry, dict)]
    if bundle.get("type") != "history":
        return entries
    newest: dict[str, dict[str, Any]] = {}
    for at, entry in enumerate(entries):
        newest.setdefault(str(entry.get("fullUrl") or _type_and_id(entry) or at), entry)
    return list(newest.values())


def _with_modifiers(entry: dict[str, Any], bundle: dict[str, Any]) -> Any:
    """An entry's resource, with the modifiers of the entry and the Bundle, which apply to it."""
    inherited = {k: of[k] for of in (bundle, entry) for k in _INHERITED_MODIFIERS if of.get(k)}
    return entry["resource"] | inherited if isinstance(entry["resource"], dict) else None
