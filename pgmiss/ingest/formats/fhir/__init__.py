"""FHIR R4 resources, from Bundles and NDJSON: as readings, or as a survey's answers."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Batch, MalformedRow
from pgmiss.ingest.formats import json_records
from pgmiss.ingest.formats.fhir.rows import Answers, BadResourceError, Readings
from pgmiss.ingest.formats.json_records import Record
from pgmiss.ingest.formats.text_files import ending

_BATCH_ROWS = 50_000


def defaults(path: Path, options: Mapping[str, Any], appending: bool) -> dict[str, Any]:
    kind = options.get("kind") or next(
        (
            "readings"
            for record in _resources(path, options)
            if isinstance(record.content, dict) and record.content["resourceType"] == "Observation"
        ),
        "surveys",
    )
    if kind not in ("readings", "surveys"):
        raise InputError("FHIR resources are loaded with --kind readings or --kind surveys.")
    return {"kind": kind, "subject": "subject", "time_column": "time"}


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[Batch]:
    found = (Readings if options["kind"] == "readings" else Answers)(options)
    for place, resource, done in _resources(path, options):
        if isinstance(resource, MalformedRow):
            found.broken.append(resource)
            continue
        number = (
            f"{place} ({resource['resourceType']!a:.40} {resource.get('id', '')!a:.70})".replace(
                "'", ""
            )
        )
        rows = len(found.rows)
        try:
            found.add(number, resource)
        except BadResourceError as error:
            found.broken.append(MalformedRow(number, json.dumps(resource), str(error)))
        except (AttributeError, TypeError, KeyError, IndexError, OverflowError):
            del found.rows[rows:]
            problem = f"is no valid {resource['resourceType'][:40]} of FHIR R4. Correct it."
            found.broken.append(MalformedRow(number, json.dumps(resource), problem))
        if len(found.rows) + len(found.broken) >= _BATCH_ROWS:
            yield found.batch(done)
    yield found.batch(1)


def _resources(path: Path, options: Mapping[str, Any]) -> Iterator[Record]:
    """Numbered in the order in which they come."""
    endings = (".json", *json_records.LINE_ENDINGS)
    files = sorted(f for f in path.iterdir() if ending(f) in endings) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} is a folder, with no FHIR files in it. Name a file.")
    number = 0
    for at, file in enumerate(files):
        for record in json_records.read(file, options.get("encoding", "utf-8")):
            for resource in _unbundled(record.content, record.number, {}, 0):
                number += 1
                yield Record(number, resource, (at + record.done) / len(files))


def _unbundled(resource: Any, number: int, ids: dict[Any, Any], depth: int) -> Iterator[Any]:
    if depth > json_records.MAX_DEPTH:
        raise json_records.too_deep(number)
    if isinstance(resource, MalformedRow):
        yield resource
    elif not isinstance(resource, dict) or not isinstance(resource.get("resourceType"), str):
        yield MalformedRow(number, json.dumps(resource), "is no FHIR resource. Remove it.")
    elif resource["resourceType"] == "Bundle" and isinstance(resource.get("entry", []), list):
        entries = [entry for entry in _current_entries(resource) if "resource" in entry]
        ids = ids | {
            str(entry.get("fullUrl")): f"Patient/{patient['id']}"
            for entry in entries
            if isinstance(patient := entry["resource"], dict)
            and patient.get("resourceType") == "Patient"
            and "id" in patient
        }
        for entry in entries:
            yield from _unbundled(_with_modifiers(entry, resource), number, ids, depth + 1)
    else:
        focus = resource.get("focus")
        for target in (resource.get("subject"), *(focus if isinstance(focus, list) else ())):
            if isinstance(target, dict) and (known := ids.get(str(target.get("reference", "")))):
                target["reference"] = known
        yield resource


def _current_entries(bundle: dict[str, Any]) -> list[dict[str, Any]]:
    """A history lists every version of a resource, the newest first."""
    entries = [entry for entry in bundle.get("entry", ()) if isinstance(entry, dict)]
    if bundle.get("type") != "history":
        return entries
    newest: dict[str, dict[str, Any]] = {}
    for at, entry in enumerate(entries):
        found = entry.get("resource")
        own = isinstance(found, dict) and "id" in found and (found.get("resourceType"), found["id"])
        newest.setdefault(str(entry.get("fullUrl") or own or at), entry)
    return list(newest.values())


def _with_modifiers(entry: dict[str, Any], bundle: dict[str, Any]) -> Any:
    """An entry's resource. What modifies the entry or the Bundle modifies it too."""
    inherited = {
        key: holder[key]
        for holder in (bundle, entry)
        for key in ("implicitRules", "modifierExtension")
        if holder.get(key)
    }
    return entry["resource"] | inherited if isinstance(entry["resource"], dict) else None
