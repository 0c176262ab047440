"""Excel workbooks, through calamine. Cells become the text that a CSV file would hold."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import date, time, timedelta
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from pgmiss.errors import InputError
from pgmiss.ingest.batch import BATCH_CELLS, Batch, Options
from pgmiss.ingest.formats.files import open_zip
from pgmiss.ingest.formats.headers import SEARCHED_ROWS, find_headers, header_rows, name_columns
from pgmiss.ingest.parsing.dates import SERIAL_FORMAT

_MAX_CELLS = 100_000_000
_CHUNK_BYTES = 1 << 22
_CHECKED_PARTS = re.compile(r"xl/(workbook|worksheets/[^/]+)\.xml")
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')
# A program that writes formulas without running them leaves no value, which would pass for a gap.
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_DATES_FROM_1904 = re.compile(rb'date1904="(1|true)"')


def batches(path: Path, keys: Collection[str], options: Options) -> Iterator[Batch]:
    if path.suffix.lower() != ".xls":
        _check_archive(path, options.get("time_format") == SERIAL_FORMAT)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, header_row, header = _choose_sheet(book, keys, options.get("sheet"))
            yield from _read_sheet(sheet, header_row, header, bool(options.get("keep_na")))
    except CalamineError as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again as xlsx.") from None


def _check_archive(path: Path, has_serial_dates: bool) -> None:
    """Look in the workbook's XML for what calamine would misread, or could not survive."""
    with open_zip(path, 4, "Save the sheet as CSV.") as archive:
        for name in filter(_CHECKED_PARTS.fullmatch, archive.namelist()):
            with archive.open(name) as part:
                if name != "xl/workbook.xml":
                    _check_sheet(part)
                elif has_serial_dates and _DATES_FROM_1904.search(part.read(_CHUNK_BYTES)):
                    raise InputError(
                        f"{path} counts its days from 1904, and --time-format {SERIAL_FORMAT} from "
                        "1900. Format the cells as dates, and leave the option out."
                    )


def _check_sheet(file: IO[bytes]) -> None:
    xml = file.read(_CHUNK_BYTES)
    # calamine holds a sheet's whole rectangle in memory, and aborts the process if it cannot.
    if corner := _LAST_CELL.search(xml):
        width = sum((letter - 64) * 26**at for at, letter in enumerate(corner[1][::-1]))
        if width * int(corner[2]) > _MAX_CELLS:
            raise InputError(
                f"A sheet reaches to cell {corner[1].decode()}{int(corner[2])}; the limit is "
                f"{_MAX_CELLS:,} cells. Delete stray cells, or save it as CSV."
            )
    while xml:
        if b"</f>" in xml and (cell := _UNCOMPUTED.search(xml)):
            raise InputError(
                f"Cell {cell[1].decode()} has a formula that was never computed. Open the file in "
                "a spreadsheet, and save it."
            )
        # Chunks overlap by more than Excel's longest formula.
        xml = (more := file.read(_CHUNK_BYTES)) and xml[-9000:] + more


def _choose_sheet(
    book: CalamineWorkbook, keys: Collection[str], wanted: str | None
) -> tuple[CalamineSheet, int, list[str]]:
    """The one sheet that has the keys, the index of its header row, and the header."""
    if wanted is not None and wanted not in book.sheet_names:
        listed = ", ".join(book.sheet_names)
        raise InputError(f"There is no sheet {wanted!r}. The sheets are: {listed}.")
    samples, sheets = {}, {}
    for name in [wanted] if wanted else book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        first_rows = islice(_rows(sheet), SEARCHED_ROWS)
        samples[name] = [[(_text(cell) or "").strip() for cell in row] for row in first_rows]
        if header_rows(samples[name], keys):  # The others are not kept in memory.
            sheets[name] = sheet
    if len(found := find_headers(samples, keys)) > 1:
        raise InputError(f"Several sheets have data: {', '.join(found)}. Name one with --sheet.")
    name, at = found.popitem()
    return sheets[name], at, samples[name][at]


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """From the sheet's first row, and from its first column that is not empty."""
    return sheet.iter_rows(preserve_errors=True) if sheet.start else iter(())


def _read_sheet(
    sheet: CalamineSheet, header_row: int, header: list[str], keep_na: bool
) -> Iterator[Batch]:
    first_column, last_row = (sheet.start or (0, 0))[1], (sheet.end or (0, 0))[0]
    # A cell that is merged down several rows holds for each: by row, the columns to copy down.
    merged: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        if top > header_row and 0 <= left - first_column < len(header):
            for below in range(top + 1, min(bottom, last_row) + 1):
                merged.setdefault(below, []).append(left - first_column)
    cached_text = lru_cache(1 << 16)(_text)  # Most numbers repeat another cell's.
    positions, size = [str(at) for at in range(len(header))], BATCH_CELLS // len(header) + 1
    remaining, above = islice(enumerate(_rows(sheet)), header_row + 1, None), list[Any]()
    for done in range(header_row, max(last_row, header_row + 1), size):
        rows = []
        for at, row in islice(remaining, size):
            texts = [cached_text(c) if type(c) is float else _text(c, keep_na) for c in row]
            for column in merged.get(at, ()):
                texts[column] = above[column]
            if any(text and not text.isspace() for text in texts):
                rows.append([at + 1, *texts])
            above = texts
        batch = Batch.from_rows(positions, rows, progress=min((done + size) / (last_row + 1), 1))
        yield replace(batch, columns=name_columns(header, list(batch.columns.values())))


def _text(cell: Any, keep_na: bool = False) -> str | None:
    if type(cell) is float:
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else repr(cell)
    if type(cell) is str:
        return None if cell == "NA" and not keep_na else cell
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        return f"{int(minutes // 60)}:{int(minutes % 60):02}:{seconds:06.3f}"
    return str(getattr(cell, "value", cell))  # An error such as #N/A is an enum.
