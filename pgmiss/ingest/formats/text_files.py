"""Opening text files, which may be compressed."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class Text(NamedTuple):
    file: IO[str]
    raw: IO[bytes]
    size: int

    @property
    def done(self) -> float:
        return self.raw.tell() / self.size if self.size else 0


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[Text]:
    with path.open("rb") as raw:
        stream = pa.input_stream(raw, COMPRESSIONS.get(path.suffix.lower()))
        with TextIOWrapper(stream, encoding, newline="") as file:
            yield Text(file, raw, path.stat().st_size if path.is_file() else 0)


def ending(path: Path) -> str:
    """Such as .csv, also for a file that is compressed."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()
