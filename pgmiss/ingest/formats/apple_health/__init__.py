"""Apple Health's export.zip, or the export.xml in it, as readings. The XML is streamed."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Batch, Options
from pgmiss.ingest.formats.apple_health.records import RecordHandler
from pgmiss.ingest.formats.files import open_zip

_CHUNK = 1 << 22
# The XML file's name is in the phone's language. The one that ends in _cda is a clinical document.
_EXPORT_NAME = re.compile(r"(?i)(?!__MACOSX)([^/]+/)?[^/]+(?<!_cda)\.xml")
# Some releases of iOS write invalid XML: control characters, and a repeated attribute here.
_CONTROLS = bytes(set(range(32)) - set(b"\t\r\n"))
_WORKOUT_STATISTICS = re.compile(rb"(<WorkoutStatistics) [^<>]*?(/?>)")


def defaults(path: Path, options: Options) -> dict[str, Any]:
    if options.get("appending") and "subject_id" not in options:
        raise InputError("An Apple Health export does not say whose it is. Give --subject-id.")
    if options.get("kind", "readings") != "readings":
        raise InputError("An Apple Health export holds readings. Leave --kind out.")
    implied = {"kind": "readings", "subject": "subject", "time_column": "time"}
    return implied | {"subject_id": options.get("subject_id", "me")}


def batches(path: Path, keys: Collection[str], options: Options) -> Iterator[Batch]:
    declared = {name for option in ("level", "amount", "total") for name in options.get(option, ())}
    handler, parser = RecordHandler(declared), expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = handler.start, handler.end
    with _open_xml(path) as (file, size):
        chunk, done = _skip_prolog(file, path), 0
        try:
            while chunk:
                done, elements_before = done + len(chunk), handler.elements
                parser.Parse(_WORKOUT_STATISTICS.sub(rb"\1\2", chunk.translate(None, _CONTROLS)))
                if handler.elements == elements_before and len(chunk) >= _CHUNK:
                    raise InputError(f"{path} has an element of over 4 MB. Export it again.")
                yield handler.flush(done / max(size, 1))
                chunk = file.read(_CHUNK) + file.readline(_CHUNK)
            parser.Parse(b"", True)
        except expat.ExpatError as error:
            problem = f"after record {handler.records}: {expat.ErrorString(error.code)}"
            raise InputError(f"{path} is damaged {problem}. Export it again.") from None
    yield handler.flush(1)


@contextmanager
def _open_xml(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    """The XML file, and its size in bytes."""
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            yield file, path.stat().st_size
        return
    with open_zip(path, 100, "Check the file.") as archive:
        parts = [part for part in archive.infolist() if _EXPORT_NAME.fullmatch(part.filename)]
        if len(parts) != 1:
            raise InputError(f"{path} is not an Apple Health export. Unzip it, and load one file.")
        with archive.open(parts[0]) as file:
            yield file, parts[0].file_size


def _skip_prolog(file: IO[bytes], path: Path) -> bytes:
    """The first chunk, from the root element on. The parser never sees the DTD, so it can neither
    expand an entity nor fetch one."""
    prolog, root, rest = (file.read(_CHUNK) + file.readline(_CHUNK)).partition(b"<HealthData")
    if not root or b"<!ENTITY" in prolog:
        why = "declares XML entities" if root else "has no element HealthData"
        raise InputError(f"{path} {why}, so it is not an Apple Health export. Check the file.")
    return root + rest
