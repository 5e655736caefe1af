"""CSV downloads in which a user's text stays text."""

import csv
from collections.abc import Iterable, Sequence

from django.http import HttpResponse
from django.utils.http import content_disposition_header


def _inert(value: object) -> object:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@＝＋－＠")):
        return f"'{value}"
    return value


def csv_response(
    filename: str, columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> HttpResponse:
    response = HttpResponse(content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = content_disposition_header(True, filename) or ""
    response.write("\N{BYTE ORDER MARK}")  # without which Excel misreads UTF-8
    csv.writer(response).writerow(columns)
    # Text is quoted, so that a semicolon in it starts no new cell where that is the separator.
    writer = csv.writer(response, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(value) for value in row] for row in rows)
    return response
