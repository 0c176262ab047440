"""Apple Health's export.zip, or the export.xml in it, as readings, a batch at a time."""

import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.formats.apple_health.records import Samples

_CHUNK = 1 << 22
_MAX_BYTES = 100 << 30
_ROOT = b"<HealthData"
# Some releases of iOS write control characters, and give these elements one attribute twice.
_CONTROLS = bytes(set(range(32)) - set(b"\t\r\n"))
_WORKOUT_STATISTICS = re.compile(rb"(<WorkoutStatistics) [^<>]*?(/?>)")


def defaults(path: Path, options: Mapping[str, Any], appending: bool) -> dict[str, Any]:
    if appending and "subject_id" not in options:
        raise InputError("An Apple Health export does not say whose it is. Give --subject-id.")
    if options.get("kind", "readings") != "readings":
        raise InputError("An Apple Health export holds readings. Leave --kind out.")
    implied = {"kind": "readings", "subject": "subject", "time_column": "time"}
    return implied | {"subject_id": options.get("subject_id", "me")}


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[Batch]:
    asked = {name for option in ("level", "amount", "total") for name in options.get(option, ())}
    found, parser = Samples(asked), expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = found.start, found.end
    with _export(path) as (file, size):
        chunk, done = _from_root(file, path), 0
        try:
            while chunk:
                done, elements = done + len(chunk), found.elements
                parser.Parse(_WORKOUT_STATISTICS.sub(rb"\1\2", chunk.translate(None, _CONTROLS)))
                if found.elements == elements and len(chunk) >= _CHUNK:
                    raise InputError(f"{path} has an element of over 4 MB. Export it again.")
                yield found.batch(done / size)
                chunk = file.read(_CHUNK) + file.readline(_CHUNK)
            parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise InputError(
                f"{path} is damaged after record {found.count}: {expat.ErrorString(error.code)}. "
                "Export it again."
            ) from None
    yield found.batch(1)


@contextmanager
def _export(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            yield file, max(path.stat().st_size, 1)
        return
    with zipfile.ZipFile(path) as archive:
        # Its name is in the phone's language.
        parts = [
            part
            for part in archive.infolist()
            if re.fullmatch(r"(?i)(?!__MACOSX)([^/]+/)?[^/]+(?<!_cda)\.xml", part.filename)
        ]
        if len(parts) != 1 or parts[0].flag_bits & 1:
            raise InputError(f"{path} is no Apple Health export. Unzip it, and load a file of it.")
        if parts[0].file_size > _MAX_BYTES:
            raise InputError(f"{path} unpacks to over 100 GB, which is the limit.")
        with archive.open(parts[0]) as file:
            yield file, max(parts[0].file_size, 1)


def _from_root(file: IO[bytes], path: Path) -> bytes:
    """The parser never sees the DTD, so it knows no entity and has nothing to fetch."""
    prolog, root, rest = (file.read(_CHUNK) + file.readline(_CHUNK)).partition(_ROOT)
    if not root or b"<!ENTITY" in prolog:
        why = "declares XML entities" if root else "has no element HealthData"
        raise InputError(f"{path} {why}, so it is no Apple Health export. Check the file.")
    return root + rest
