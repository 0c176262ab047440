"""Opening text files, which may be compressed, and zip archives."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Options

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class TextFile(NamedTuple):
    text: IO[str]
    binary: IO[bytes]
    size: int  # in bytes on disk, or 0 for a pipe

    @property
    def progress(self) -> float:
        return self.binary.tell() / self.size if self.size else 0


@contextmanager
def open_text(path: Path, options: Options) -> Iterator[TextFile]:
    """Decompress by the file's extension, and decode by the option `encoding`."""
    with path.open("rb") as binary:
        stream = pa.input_stream(binary, _COMPRESSIONS.get(path.suffix.lower()))
        try:
            text = TextIOWrapper(stream, options.get("encoding", "utf-8"), newline="")
        except LookupError as error:
            raise InputError(f"Cannot read {path.name}: {error}. Check --encoding.") from None
        with text:
            yield TextFile(text, binary, path.stat().st_size if path.is_file() else 0)


@contextmanager
def open_zip(path: Path, max_gigabytes: int, remedy: str) -> Iterator[ZipFile]:
    """Refuses an archive that unpacks to over `max_gigabytes`, or that cannot be unpacked."""
    with path.open("rb") as file:
        try:
            archive = ZipFile(file)
            for part in archive.infolist():
                archive.open(part).close()
        except RuntimeError as error:  # zipfile's error for encryption, or an unknown compression
            raise BadZipFile(error) from None
        if sum(part.file_size for part in archive.infolist()) > max_gigabytes << 30:
            raise InputError(f"{path} unpacks to over {max_gigabytes} GB. {remedy}")
        yield archive


def extension(path: Path) -> str:
    """The extension that names the format: .csv for both a.csv and a.CSV.gz."""
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()
