"""Read from an XLSX file's XML what fastexcel omits or misreads.

That is each sheet's extent, merged cells, durations, and formulas with no saved value.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple
from xml.etree import ElementTree

from covey._text import format_count, quote_text
from covey.table.reading import limits
from covey.table.reading.errors import ReadError
from covey.table.reading.files import wrap_archive_errors

_DIMENSION = re.compile(rb'dimension ref="[A-Z]+[0-9]+:([A-Z]{1,3})([0-9]{1,7})"')
_NON_EMPTY_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]{1,9})([0-9]{1,19})"[^>]*(?<!/)>')
_MERGE = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"')


class MergedRange(NamedTuple):
    """The first column and the rows of a range of merged cells, as zero-based indices."""

    column: int
    rows: range


def find_vertical_merges(data: bytes, sheet: str) -> set[MergedRange]:
    """Return the merged ranges of `sheet` that span several rows, in the workbook `data`."""
    with wrap_archive_errors(), zipfile.ZipFile(BytesIO(data)) as archive:
        member = find_sheet_member(archive, sheet)
        return {
            MergedRange(parse_column_letters(letters) - 1, range(int(top) - 1, int(bottom)))
            for chunk in (read_chunks(archive, member) if member else ())
            for letters, top, bottom in _MERGE.findall(chunk)
            if int(bottom) > int(top) > 0
        }


def find_sheet_member(archive: zipfile.ZipFile, sheet: str) -> str | None:
    """Return the member that holds a sheet. None in a workbook that is not XLSX."""
    members, index_members = archive.namelist(), ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    if not set(index_members).issubset(members):
        return None
    book, relationships = (ElementTree.fromstring(archive.read(name)) for name in index_members)
    entries = (element for element in book.iterfind(".//{*}sheet") if element.get("name") == sheet)
    ids = {value for element in entries for key, value in element.items() if key.endswith("}id")}
    targets = (element.get("Target", "") for element in relationships if element.get("Id") in ids)
    candidates = ("xl/" + target.removeprefix("/xl/") for target in targets)
    return next((member for member in candidates if member in members), None)


def check_sheet_extents(data: bytes) -> None:
    """Raise if a sheet is too large. It loads as a dense rectangle up to its farthest cell."""
    with wrap_archive_errors(), zipfile.ZipFile(BytesIO(data)) as archive:
        for name in archive.namelist():
            # The declared extent is quicker to check, but covers cells that are only formatted.
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name) and not _is_declared_extent_safe(
                archive, name
            ):
                _check_actual_extent(archive, name)


def _is_declared_extent_safe(archive: zipfile.ZipFile, name: str) -> bool:
    """Whether a sheet declares an extent within the limit, and no cell has a longer address."""
    with archive.open(name) as file:
        if not (declared := _DIMENSION.search(file.read(4096))):
            return False
    letters, digits = declared.groups()
    longer_address = re.compile(
        rb' r="[A-Z](?:[A-Z]{%d}|[A-Z]*+[0-9]{%d})' % (len(letters), len(digits) + 1)
    )
    return limits.is_sheet_within_limits(int(digits), parse_column_letters(letters)) and not any(
        map(longer_address.search, read_chunks(archive, name))
    )


def _check_actual_extent(archive: zipfile.ZipFile, name: str) -> None:
    """Scan the non-empty cells of member `name`, and raise if they span too large a rectangle."""
    n_rows = n_columns = 0
    for matches in filter(None, map(_NON_EMPTY_CELL.findall, read_chunks(archive, name))):
        letters, rows = zip(*matches, strict=True)
        n_rows = max(n_rows, *map(int, set(rows)))
        n_columns = max(n_columns, *map(parse_column_letters, set(letters)))
        limits.check_sheet_size(n_rows, n_columns)


def read_chunks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """Yield the member `name` in chunks that overlap, so every tag is complete in some chunk."""
    with archive.open(name) as file:
        overlap = b""
        while chunk := file.read(1 << 22):
            yield overlap + chunk
            overlap = chunk[-200:]


def parse_column_letters(letters: bytes) -> int:
    """Return the one-based column number of `letters`: A is 1, and AA is 27."""
    return sum(
        (letter - ord("A") + 1) * 26**exponent for exponent, letter in enumerate(letters[::-1])
    )


_STYLES, _WORKBOOK = "xl/styles.xml", "xl/workbook.xml"
_BUILT_IN_TIME_FORMATS = {"18", "19", "20", "21", "45", "46", "47"}
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^]]*\]|am/pm', re.IGNORECASE)
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >/]")
_ADDRESS = re.compile(r"([A-Z]+)([0-9]+)")
_TEXT_TYPES = {"s", "str", "inlineStr"}
_RECALCULATION_FLAG = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


def find_duration_cells(data: bytes, sheet: str) -> dict[int, list[int]]:
    """Return, for each column index, the row indices whose format shows a time without a date."""
    rows = defaultdict(list)
    with wrap_archive_errors(), zipfile.ZipFile(BytesIO(data)) as archive:
        member = find_sheet_member(archive, sheet)
        if member and (styles := _find_time_styles(archive)):
            for letters, row_number, cell in _iterate_cells(archive, member):
                if cell.get("s") in styles:
                    rows[parse_column_letters(letters.encode()) - 1].append(row_number - 1)
    return rows


def check_formula_values(data: bytes, sheet: str, first_row_number: int) -> list[int]:
    """Raise if a formula from `first_row_number` down has never been calculated.

    Return the indices of the rows below the data whose column totals have never been calculated.
    """
    with wrap_archive_errors(), zipfile.ZipFile(BytesIO(data)) as archive:
        member = find_sheet_member(archive, sheet)
        if not member or not any(map(_FORMULA_TAG.search, read_chunks(archive, member))):
            return []
        # XlsxWriter saves 0 for every formula, and asks the application to recalculate.
        has_placeholders = bool(_RECALCULATION_FLAG.search(archive.read(_WORKBOOK)))
        unsaved, zeros = [], []
        last_data_row = last_label_row = 0
        for letters, row_number, cell in _iterate_cells(archive, member):
            formula = cell.find("{*}f")
            is_total = formula is not None and _is_column_total(formula.text or "", letters)
            if len(cell) and not is_total:
                # A row of totals holds nothing else but one text label.
                if last_label_row == row_number or cell.get("t") not in _TEXT_TYPES:
                    last_data_row = row_number
                last_label_row = row_number
            if formula is None:
                continue
            value = cell.findtext("{*}v")
            is_saved = bool(value) or (value == "" and cell.get("t") == "str")
            has_placeholders &= not is_saved or value == "0"
            if row_number < first_row_number:
                continue
            if value == "0":
                zeros.append((letters, row_number, is_total))
            elif not is_saved:
                unsaved.append((letters, row_number, is_total))
    unsaved += zeros if has_placeholders else []
    if addresses := [
        f"{letters}{row_number}"
        for letters, row_number, is_total in unsaved
        if not is_total or row_number <= last_data_row
    ]:
        raise ReadError(
            f"Sheet {quote_text(sheet)} has {format_count(len(addresses), 'formula')} with no "
            f"saved value, first in cell {addresses[0]}. Recalculate the workbook in a "
            "spreadsheet application, and save it."
        )
    return sorted({row_number - 1 for _, row_number, _ in unsaved})


def _is_column_total(formula: str, letters: str) -> bool:
    """Return whether `formula` is one function of a range in column `letters`, or a table column.

    Such a formula is a summary, so no data is lost without it.
    """
    address = rf"\$?{letters}\$?[0-9]+"
    column = rf"(?:{address}:{address}|\w*\[[^]@]+\])"  # An Excel table's column is [name].
    return re.fullmatch(rf"[A-Z.]+\((?:[0-9]+, ?)?{column}\)", formula) is not None


def _find_time_styles(archive: zipfile.ZipFile) -> set[str]:
    """Return, as text, the indices of the cell styles that show a time without a date."""
    if _STYLES not in archive.namelist():
        return set()
    styles = ElementTree.fromstring(archive.read(_STYLES))
    format_ids = set(_BUILT_IN_TIME_FORMATS)
    for number_format in styles.iterfind("{*}numFmts/{*}numFmt"):
        tokens = set(_FORMAT_LITERAL.sub("", number_format.get("formatCode", "")).lower())
        if tokens & set("hs[") and not tokens & set("dy"):
            format_ids.add(number_format.get("numFmtId", ""))
    cell_styles = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(index) for index, style in cell_styles if style.get("numFmtId") in format_ids}


def _iterate_cells(
    archive: zipfile.ZipFile, member: str
) -> Iterator[tuple[str, int, ElementTree.Element]]:
    """Yield the column letters, the row number and the element of each cell with an address."""
    with archive.open(member) as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.rpartition("}")[2] == "row":
                for cell in element:
                    if address := _ADDRESS.fullmatch(cell.get("r", "")):
                        yield address[1], int(address[2]), cell
                element.clear()
