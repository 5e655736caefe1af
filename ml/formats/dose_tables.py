"""CSV tables of irradiation events, and of a site's reference organ doses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, TypeVar

from ml.formats.dicom import printable
from ml.formats.events import AcquisitionType, DoseEvent
from ml.formats.organs import Organ, organ_named
from ml.formats.tables import Table, load_table
from ml.formats.volume import CtdiPhantomCm, Sex

T = TypeVar("T")

EVENT_COLUMNS = ("event_uid", "study_uid", "ctdivol_mgy")
REFERENCE_COLUMNS = ("patient", "organ", "regional_wed_cm", "regional_ctdivol_mgy", "dose_mgy")

_UID = re.compile(r"[0-9]+(\.[0-9]+){2,}")
_PHANTOMS: dict[str, CtdiPhantomCm | None] = {"": None, "16": 16, "32": 32, "head": 16, "body": 32}
_TYPES: dict[str, AcquisitionType] = {
    "": "",
    "spiral": "spiral",
    "helical": "spiral",
    "sequenced": "sequenced",
    "axial": "sequenced",
    "stationary": "stationary",
    "localizer": "localizer",
    "free": "free",
}
_SEXES: dict[str, Sex] = {"": "", "o": "", "f": "F", "female": "F", "m": "M", "male": "M"}
_ANSWERS = {"": None} | {
    word: answer
    for answer, words in ((True, "1 yes y true"), (False, "0 no n false"))
    for word in words.split()
}


@dataclass(frozen=True)
class ReferenceDose:
    """One organ's dose from Monte Carlo or measurement, with what a model would predict it from."""

    patient: int  # numbered by first appearance; the table's own labels are dropped
    organ: Organ
    regional_wed_cm: float
    regional_ctdivol_mgy: float
    dose_mgy: float
    manufacturer: str = ""
    sex: Sex = ""
    pediatric: bool | None = None
    # Of the whole exam, for its SSDE.
    wed_cm: float | None = None
    ctdivol_mgy: float | None = None


def read_event_table(file: IO[bytes]) -> list[DoseEvent]:
    """Events under the column names that CTQA itself exports."""
    table = load_table(file, required=EVENT_COLUMNS)
    for column in ("event_uid", "study_uid"):
        for row, cell in enumerate(table.columns[column]):
            if len(cell) > 64 or not _UID.fullmatch(cell):
                # The value is not repeated: it may be an accession or patient number.
                raise table.refuse(row, column, "is not a DICOM UID", quote=False)
    columns: dict[str, list] = {
        "event_uid": table.columns["event_uid"],
        "study_uid": table.columns["study_uid"],
        "protocol": [printable(cell) for cell in table.texts("protocol")],
        "scanner": [printable(cell) for cell in table.texts("scanner")],
        "ctdivol_mgy": _within(table, "ctdivol_mgy", 0, 5000),
        "dlp_mgy_cm": _within(table, "dlp_mgy_cm", 0, 100_000),
        "kvp": _within(table, "kvp", 40, 200),
        "scan_length_mm": _within(table, "scan_length_mm", 0, 5000),
        "ctdi_phantom_cm": _choices(table, "ctdi_phantom_cm", _PHANTOMS),
        "acquisition_type": _choices(table, "acquisition_type", _TYPES),
        "simulated": [bool(answer) for answer in _choices(table, "simulated", _ANSWERS)],
    }
    columns["tube_kvp"] = [(kvp,) if kvp else () for kvp in columns["kvp"]]
    return [DoseEvent(**row) for row in _rows(columns)]


def read_reference_doses(file: IO[bytes]) -> list[ReferenceDose]:
    table = load_table(file, required=REFERENCE_COLUMNS)
    for column in REFERENCE_COLUMNS:
        if "" in table.columns[column]:
            raise table.refuse(table.columns[column].index(""), column, "is empty", quote=False)
    organs = [organ_named(cell) for cell in table.columns["organ"]]
    if None in organs:
        problem = "which is not lungs, breasts, liver, spleen or kidneys"
        raise table.refuse(organs.index(None), "organ", problem)
    numbers: dict[str, int] = {}
    labels = [cell.casefold() for cell in table.columns["patient"]]
    columns: dict[str, list] = {
        "patient": [numbers.setdefault(label, len(numbers) + 1) for label in labels],
        "organ": organs,
        "regional_wed_cm": _within(table, "regional_wed_cm", 5, 60),
        "regional_ctdivol_mgy": _within(table, "regional_ctdivol_mgy", 0.01, 1000),
        "dose_mgy": _within(table, "dose_mgy", 0.01, 1000),
        "manufacturer": [printable(cell) for cell in table.texts("manufacturer")],
        "sex": _choices(table, "sex", _SEXES),
        "pediatric": _choices(table, "pediatric", _ANSWERS),
        "wed_cm": _within(table, "wed_cm", 5, 60),
        "ctdivol_mgy": _within(table, "ctdivol_mgy", 0.01, 1000),
    }
    return [ReferenceDose(**row) for row in _rows(columns)]


def _rows(columns: dict[str, list]) -> list[dict]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _within(table: Table, column: str, low: float, high: float) -> list[float | None]:
    values = table.optional_numbers(column)
    for row, value in enumerate(values):
        if value is not None and not low <= value <= high:
            raise table.refuse(row, column, f"which is outside {low:g} to {high:g}; check its unit")
    return values


def _choices(table: Table, column: str, choices: Mapping[str, T]) -> list[T]:
    # Spreadsheets and data frames turn 32 into 32.0.
    cells = [re.sub(r"[.,]0+$", "", cell.lower()) for cell in table.texts(column)]
    for row, cell in enumerate(cells):
        if cell not in choices:
            known = ", ".join(filter(None, choices))
            raise table.refuse(row, column, f"which is none of {known}")
    return [choices[cell] for cell in cells]
