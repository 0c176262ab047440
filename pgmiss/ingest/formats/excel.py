"""Excel workbooks, through calamine. Cells become the text that a CSV file would hold."""

import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from pgmiss.errors import InputError
from pgmiss.ingest.batch import BATCH_CELLS, Batch
from pgmiss.ingest.column_names import match_names, require_columns
from pgmiss.ingest.formats.headers import TITLE_ROWS, find_header, under_header
from pgmiss.ingest.parsing.dates import SERIAL_FORMAT

_MAX_BYTES = 4 << 30
_MAX_CELLS = 100_000_000
_EXTENT = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')
# A program that writes formulas without running them leaves no value, which would pass for a gap.
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[Batch]:
    if path.suffix.lower() != ".xls":
        _check_archive(path)
        if options.get("time_format") == SERIAL_FORMAT:
            _check_origin(path)
    try:
        with CalamineWorkbook.from_filelike(file := path.open("rb")) as book, file:
            sheet, above, header = _choose(book, keys, options.get("sheet"))
            missing = None if options.get("keeps_na") else "NA"
            yield from _rows(sheet, above, header, missing)
    except CalamineError as error:
        file.close()
        raise InputError(f"Cannot read {path}: {error}. Save it again as xlsx.") from None


def _check_archive(path: Path) -> None:
    """calamine holds a sheet's whole rectangle in memory, and aborts if it cannot."""
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MAX_BYTES:
            raise InputError(f"{path} unpacks to over 4 GB. Save the sheet as CSV.")
        for name in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                continue
            with archive.open(name) as part:
                text = part.read(1 << 22)
                if extent := _EXTENT.search(text):
                    width = sum((c - 64) * 26**at for at, c in enumerate(extent[1][::-1]))
                    if width * int(extent[2]) > _MAX_CELLS:
                        raise InputError(
                            f"A sheet reaches to cell {extent[1].decode()}{int(extent[2])}; the "
                            f"limit is {_MAX_CELLS:,} cells. Delete stray cells, or save it as CSV."
                        )
                while text:
                    if b"</f>" in text and (cell := _UNCOMPUTED.search(text)):
                        raise InputError(
                            f"Cell {cell[1].decode()} has a formula that was never computed. Open "
                            "the file in a spreadsheet, and save it."
                        )
                    text = (more := part.read(1 << 22)) and text[-9000:] + more


def _check_origin(path: Path) -> None:
    with zipfile.ZipFile(path) as archive, archive.open("xl/workbook.xml") as part:
        if re.search(rb'date1904="(1|true)"', part.read(1 << 22)):
            raise InputError(
                f"{path} counts its days from 1904, and --time-format {SERIAL_FORMAT} from 1900. "
                "Give the cells a date's format, and leave the option out."
            )


def _choose(
    book: CalamineWorkbook, keys: Collection[str], wanted: str | None
) -> tuple[CalamineSheet, int, list[str]]:
    """The sheet with the keys, the number of rows above its header, and the header."""
    listed = ", ".join(book.sheet_names)
    if wanted is not None and wanted not in book.sheet_names:
        raise InputError(f"There is no sheet {wanted!r}. The sheets are: {listed}.")
    found, likeliest = [], list[str]()
    for name in [wanted] if wanted else book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows = [[(_text(c) or "").strip() for c in row] for row in _cells(sheet, TITLE_ROWS + 1)]
        if (above := find_header(rows, keys)) is not None:
            found.append((sheet, above, rows[above]))
        elif (above := find_header(rows, ())) is not None:
            likeliest = max(likeliest, rows[above], key=len)
    if len(found) > 1:
        names = ", ".join(sheet.name for sheet, _, _ in found)
        raise InputError(f"Several sheets have data: {names}. Name one with --sheet.")
    if not found:
        require_columns(keys if likeliest else (), match_names(likeliest, keys))
        raise InputError("The workbook is empty. It needs a header, and rows under it.")
    return found[0]


def _cells(sheet: CalamineSheet, most: int | None = None) -> Iterator[list[Any]]:
    """From the sheet's first row, and its first column that has anything."""
    return islice(sheet.iter_rows(preserve_errors=True), most) if sheet.start else iter(())


def _rows(
    sheet: CalamineSheet, above: int, header: list[str], missing: str | None
) -> Iterator[Batch]:
    assert sheet.start
    assert sheet.end
    # A cell that is merged down several rows holds for each of them.
    merged: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for below in range(top + 1, min(bottom, sheet.end[0]) + 1) if top > above else ():
            merged.setdefault(below, []).append(left - sheet.start[1])
    # Most numbers repeat another cell's.
    remembered = lru_cache(1 << 16)(_text)
    places = [str(at) for at in range(len(header))]
    cells, before, first = islice(enumerate(_cells(sheet)), above + 1, None), list[Any](), True
    while (part := list(islice(cells, BATCH_CELLS // len(header) + 1))) or first:
        rows, first = [], False
        for at, row in part:
            texts = [
                remembered(cell) if type(cell) is float else _text(cell, missing) for cell in row
            ]
            for place in merged.get(at, ()):
                if 0 <= place < len(texts):
                    texts[place] = before[place]
            if any(text and not text.isspace() for text in texts):
                rows.append([at + 1, *texts])
            before = texts
        table = Batch.from_rows(places, rows, progress=part[-1][0] / sheet.end[0] if part else 1)
        yield replace(table, columns=under_header(header, list(table.columns.values())))


def _text(cell: Any, missing: str | None = "NA") -> str | None:
    if type(cell) is float:
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else repr(cell)
    if type(cell) is str:
        return None if cell == missing else cell
    if isinstance(cell, datetime | date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        return f"{int(minutes // 60)}:{int(minutes % 60):02}:{seconds:06.3f}"
    return str(getattr(cell, "value", cell))
