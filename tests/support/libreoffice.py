"""Paste rows into workbooks, and recalculate them with LibreOffice."""

import io
import subprocess

import openpyxl
import pandas as pd
from python_calamine import CalamineWorkbook

from psyke_ext.formats.workbook.prediction_sheet import HEADER_ROW
from tests.conftest import require_program


def read_rules_sheet(content):
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    return workbook.get_sheet_by_name("Rules", load_merged_cells=False).to_python()


def paste_rows(content, header, rows):
    """Return the workbook with a table pasted into the sheet Answers."""
    book = openpyxl.load_workbook(io.BytesIO(content))
    sheet = book["Answers"]
    first_column = _find_note_column(sheet) + 3
    for cell in sheet[HEADER_ROW][first_column - 1 :]:
        cell.value = None
    for row, values in enumerate([header, *rows], HEADER_ROW):
        for column, value in enumerate(values, first_column):
            cell = sheet.cell(row, column, _to_cell_value(value))
            if isinstance(value, str) and value.startswith("="):
                cell.data_type = "s"
    # openpyxl drops an empty string, so a formula restores it.
    for (cell,) in book["Lookups"]:
        if cell.value == "":
            cell.value = _to_cell_value("")
    return book


def _to_cell_value(value):
    if pd.isna(value):
        return None
    if isinstance(value, pd.Period):
        return value.end_time.floor("s")
    return '=""' if value == "" else value


def _find_note_column(sheet):
    return [cell.value for cell in sheet[HEADER_ROW]].index("note", 2)


def recalculate_workbooks(books, directory):
    """Return each workbook's instruction, and the prediction, rule and note of each row (None where empty)."""
    paths = [directory / f"{number}.xlsx" for number in range(len(books))]
    for book, path in zip(books, paths, strict=True):
        book.save(path)  # with no results, so LibreOffice must compute them
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    command = [
        require_program("soffice"),
        profile,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        directory / "recalculated",
        *paths,
    ]
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    return [_read_results(directory / "recalculated" / path.name) for path in paths]


def _read_results(path):
    sheet = openpyxl.load_workbook(path, data_only=True)["Answers"]
    note = _find_note_column(sheet)
    rows = sheet.iter_rows(min_row=HEADER_ROW + 1, values_only=True)
    return sheet["A1"].value, [(row[0], row[1], row[note]) for row in rows]
