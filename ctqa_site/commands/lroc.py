"""`ctqa lroc`: AUC and LAUC of each reader in a table of scores."""

from pathlib import Path
from typing import Any

import click

from ctqa_site.commands.output import cell, json_option, print_json, print_table
from ml.formats.scores import ReaderScores, read_scores
from ml.stats.lroc import area_under_curve
from ml.types import UnusableInput


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def command(file: Path, as_json: bool) -> None:
    """Score readers from a CSV table.

    Its columns are reader, case, truth, rating and, optionally, localized and treatment.
    """
    readers = [_score(scores) for scores in read_scores(file)]
    if as_json:
        print_json({"readers": readers})
        return
    print_table(
        "Readers",
        ("Reader", "Treatment", "AUC (95% interval)", "LAUC (95% interval)"),
        (
            (
                r["reader"],
                r["treatment"] or "-",
                cell(r["auc"], 6, r["auc_ci"]),
                cell(r["lauc"], 6, r["lauc_ci"]),
            )
            for r in readers
        ),
    )


def _score(scores: ReaderScores) -> dict[str, Any]:
    empty, lesion = scores.rating[~scores.has_lesion], scores.rating[scores.has_lesion]
    try:
        auc = area_under_curve(empty, lesion)
    except UnusableInput as error:
        raise UnusableInput(f"Reader {scores.reader}: {error}") from error
    lauc = None
    if scores.localized is not None:
        lauc = area_under_curve(empty, lesion, scores.localized[scores.has_lesion])
    return {
        "reader": scores.reader,
        "treatment": scores.treatment,
        "auc": auc.value,
        "auc_ci": auc.interval,
        "lauc": lauc and lauc.value,
        "lauc_ci": lauc and lauc.interval,
    }
