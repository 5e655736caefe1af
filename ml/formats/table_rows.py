"""The rows of a CSV or XLSX file of any length, one at a time."""

import csv
import io
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any

from ml.formats.sources import GIB
from ml.formats.tables import DELIMITERS, MAX_ROWS_ABOVE_HEADER
from ml.types import UnusableInput

MAX_BYTES = 2 * GIB  # also for what an XLSX file unpacks to
MAX_COLUMNS = 5000  # OpenREM writes 24 for each event of the longest exam
MAX_LINE_CHARACTERS = 2**20
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_TOP = MAX_ROWS_ABOVE_HEADER + 1

Row = Sequence[Any]  # text, or from XLSX also numbers, dates and None
# How much a row looks like the header. The best row of the best sheet or delimiter is taken.
Likeness = Callable[[list[str]], int]


@dataclass(frozen=True)
class Rows:
    header: list[str]
    first_line: int  # of the rows below the header
    below: Iterator[Row]


@contextmanager
def open_rows(file: IO[bytes], likeness: Likeness) -> Iterator[Rows]:
    """Read from the start of a seekable file, which stays open."""
    file.seek(0)
    head = file.read(4)
    file.seek(0)
    if head == _OLD_EXCEL:
        raise UnusableInput("This is an old or password-protected Excel file. Save it as XLSX.")
    with (_xlsx if head.startswith(b"PK") else _csv)(file, likeness) as rows:
        if len(rows.header) > MAX_COLUMNS:
            raise UnusableInput(f"The table has more than {MAX_COLUMNS:,} columns.")
        yield rows


def text_of(cell: Any) -> str:
    return "" if cell is None else " ".join(str(cell).split())


def _header(top: list[Row], likeness: Likeness) -> tuple[tuple[int, int], int, list[str]]:
    """The best row's score, its index, and its cells."""
    best: tuple[tuple[int, int], int, list[str]] = ((-1, 0), 0, [])
    for index, row in enumerate(top):
        cells = [text_of(cell) for cell in row]
        # Among rows that name nothing known, a header has the most cells that are words.
        words = sum(cell[:1].isalpha() for cell in Counter(cells))
        if (score := (likeness(cells), words)) > best[0]:
            best = (score, index, cells)
    return best


@contextmanager
def _csv(file: IO[bytes], likeness: Likeness) -> Iterator[Rows]:
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")

    def lines() -> Iterator[str]:
        while line := text.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise UnusableInput("This is not a CSV table: a line is longer than 1 MiB.")
            yield line

    def split(source: Iterator[str], delimiter: str) -> Iterator[Row]:
        return csv.reader(source, delimiter=delimiter, skipinitialspace=True)

    try:
        top = list(islice(lines(), 2 * _TOP))
        tries = {d: _header(list(islice(split(iter(top), d), _TOP)), likeness) for d in DELIMITERS}
        delimiter = max(tries, key=lambda d: tries[d][0])
        _, index, header = tries[delimiter]
        yield Rows(
            header, index + 2, islice(split(chain(top, lines()), delimiter), index + 1, None)
        )
    except UnicodeDecodeError:
        raise UnusableInput("The table is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise UnusableInput(f"This is not a CSV table: {error}.") from None
    finally:
        text.detach()


@contextmanager
def _xlsx(file: IO[bytes], likeness: Likeness) -> Iterator[Rows]:
    from openpyxl import load_workbook  # slow to import, and most tables are CSV

    def guarded(rows: Iterator[Row]) -> Iterator[Row]:
        with _as_workbook():
            yield from rows

    with _as_workbook():
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UnusableInput(f"The workbook unpacks to more than {MAX_BYTES // GIB} GiB.")
        book = load_workbook(file, read_only=True, data_only=True)
        tries = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # writers often misstate them
            top: list[Row] = list(islice(sheet.iter_rows(values_only=True), _TOP))
            tries.append((_header(top, likeness), sheet))
        # OpenREM repeats its "All data" sheet in one sheet for each protocol.
        (_, index, header), sheet = max(tries, key=lambda t: (t[1].title == "All data", t[0][0]))
    try:
        yield Rows(header, index + 2, guarded(sheet.iter_rows(index + 2, values_only=True)))
    finally:
        book.close()


@contextmanager
def _as_workbook() -> Iterator[None]:
    try:
        yield
    except UnusableInput:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML parsers raise
        raise UnusableInput("This is not an XLSX workbook, or it is damaged.") from None
