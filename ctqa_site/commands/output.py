"""What the analysis commands share: their path argument, tables, JSON and progress."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from ml.formats.volume import Skipped

T = TypeVar("T")

paths_argument = click.argument(
    "paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path)
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def print_json(result: dict[str, Any]) -> None:
    click.echo(json.dumps(result, allow_nan=False))


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*columns, title=title, title_justify="left", box=None, header_style="bold")
    for row in rows:
        # Text from files must not reach the terminal as control sequences.
        table.add_row(*("".join(c if c.isprintable() else " " for c in cell) for cell in row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table, "")


def print_skipped(skipped: Sequence[dict[str, str]]) -> None:
    if skipped:
        print_table("Skipped", ("Path", "Reason"), ((s["path"], s["reason"]) for s in skipped))


def with_progress(items: Sequence[T], label: str) -> Iterable[T]:
    """Yield the items, under a progress bar if standard error is a terminal."""
    with click.progressbar(
        items, label=label, file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        yield from bar


def cell(value: float | None, digits: int, interval: Sequence[float] | None = None) -> str:
    """A number for a table, with its interval if it has one."""
    if value is None:
        return "-"
    span = f" ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})" if interval else ""
    return f"{value:.{digits}f}{span}"


def why_nothing(skipped: Sequence[Skipped]) -> str:
    """The one-line cause for a command that has no result."""
    if not skipped:
        return "There are no files here."
    # Series come after single files, and say more than a stray README does.
    last, others = skipped[-1], len(skipped) - 1
    return f"{last.path}: {last.reason}" + (f" ({others} more skipped.)" if others else "")
