import openpyxl
import pytest


@pytest.fixture
def save_file(tmp_path):
    """Return a function that saves text or bytes as a file."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def save_workbook(tmp_path):
    """Return a function that saves rows as a workbook, with one keyword per sheet."""

    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for cell in (cell for row in sheet.rows for cell in row if cell.data_type == "f"):
                cell.data_type = "s"
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save
