"""Tables of reader scores."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ml.formats.tables import Table, read_table
from ml.types import Floats, Mask

_FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n"), False),
}


@dataclass(frozen=True, eq=False)
class ReaderScores:
    """What one reader said of each case under one treatment."""

    reader: str
    treatment: str | None
    has_lesion: Mask
    rating: Floats
    localized: Mask | None  # None if the table records no locations


def read_scores(path: Path) -> list[ReaderScores]:
    table = read_table(path, required=("reader", "case", "truth", "rating"))
    rating = np.array(table.numbers("rating"))
    truth = np.array([_flag(table, row, "truth") for row in range(len(rating))])
    localized = None
    if any(table.columns.get("localized", ())):
        localized = np.array([t and _flag(table, row, "localized") for row, t in enumerate(truth)])

    treatments = table.columns.get("treatment") or [""] * len(rating)
    groups: dict[tuple[str, str], dict[tuple[str, bool], int]] = defaultdict(dict)
    for row, key in enumerate(zip(table.columns["reader"], treatments, strict=True)):
        if not key[0]:
            raise table.refuse(row, "reader", "but every row needs one")
        # Some studies number their lesion cases and their empty cases from 1 each.
        if groups[key].setdefault((table.columns["case"][row], truth[row]), row) != row:
            raise table.refuse(row, "case", f"which reader {key[0]} has already rated")
    return [
        ReaderScores(
            reader,
            treatment or None,
            truth[rows],
            rating[rows],
            None if localized is None else localized[rows],
        )
        for (reader, treatment), cases in groups.items()
        for rows in [list(cases.values())]
    ]


def _flag(table: Table, row: int, column: str) -> bool:
    flag = _FLAGS.get(table.columns[column][row].lower())
    if flag is None:
        raise table.refuse(row, column, "but must be 0 or 1")
    return flag
