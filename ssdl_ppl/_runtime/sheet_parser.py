"""The cells that a sheet's file holds, by openpyxl's undocumented parser.

Its public rows are padded out to their last cell, and have either values or formulas, and no
merges. This is apart from `private_apis.py`, which loads JAX.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser


class Cell(NamedTuple):
    column: int
    value: Any
    number_format: str
    formula_columns: range = range(0)
    """Those that its formula fills, if it has one."""


class SheetParser(WorkSheetParser):
    def __init__(self, sheet: ReadOnlyWorksheet) -> None:
        book, self.sheet = sheet.parent, sheet
        formats = book._date_formats, book._timedelta_formats
        super().__init__(None, sheet._shared_strings, True, book.epoch, *formats)
        self._format = cache(lambda i: ReadOnlyCell(sheet, 1, 1, None, style_id=i).number_format)

    def rows(self) -> Iterator[tuple[int, list[Cell]]]:
        with self.sheet._get_source() as self.source:
            yield from self.parse()

    def merged(self) -> list[tuple[int, int, int, int]]:
        """After `rows`: the left, top, right and bottom of each merged range."""
        return [cells.bounds for cells in getattr(self.merged_cells, "mergeCell", ())]

    def parse_cell(self, element: Element) -> Cell:
        own = super().parse_cell(element)
        value = "" if own["value"] is None and own["data_type"] != "n" else own["value"]
        cell = Cell(own["column"], value, self._format(own["style_id"] or 0))
        if (formula := element.find(FORMULA_TAG)) is None:
            return cell
        is_array = formula.get("t") == "array"
        last = range_boundaries(formula.get("ref"))[2] if is_array else cell.column
        return cell._replace(formula_columns=range(cell.column, last + 1))
