from collections.abc import Sequence

from apps.core import charts
from ml.readers.analysis import Performance


def lauc_against_dose(
    performances: Sequence[Performance], of_whom: str, *, intervals: int, simulated: bool
) -> list[tuple[str, charts.Figure]]:
    """A chart for each reconstruction. The first few lines, `intervals` of them, get error bars."""
    lowest = min(point.lauc for each in performances for point in each.points)
    figures = []
    for name in dict.fromkeys(point.reconstruction for point in performances[0].points):
        traces = []
        for index, each in enumerate(performances):
            points = [point for point in each.points if point.reconstruction == name]
            trace = charts.points(
                [point.ctdivol_mgy for point in points],
                [point.lauc for point in points],
                each.name,
                charts.color_of(index),
                [point.lauc_ci for point in points] if index < intervals else None,
                joined=True,
            )
            trace["line"]["dash"] = ("solid", "dash", "dot")[index // len(charts.PALETTE) % 3]
            traces.append(trace)
        figure = charts.figure(
            traces,
            title=f"LAUC of {of_whom}, {name}",
            x_title="CTDIvol (mGy)",
            y_title="LAUC",
            simulated=simulated,
            y_axis={"range": [max(0.0, lowest - 0.12), 1.01]},
        )
        figures.append((name, figure))
    return figures
