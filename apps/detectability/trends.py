"""A scanner's image quality over time. Only scans of one phantom and technique are compared."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from apps.detectability.models import CURRENT_ANALYSIS, Analysis, QualityReport, Tolerance
from apps.protocols.models import Scanner
from apps.scans.models import Series

SAME_WITHIN = 0.1  # of dose and of size; modulation moves the dose a little from day to day


@dataclass(frozen=True)
class Reading:
    series: int
    date: str
    value: float
    within: bool


@dataclass(frozen=True)
class Track:
    """One number over time. Until someone sets limits, the earliest scan is the baseline."""

    metric: str
    label: str
    unit: str
    baseline: float
    tolerance: float
    set_by_user: bool
    readings: list[Reading]

    @property
    def latest(self) -> Reading:
        return self.readings[-1]


@dataclass
class Trend:
    series: Series  # the first to arrive, which names the trend
    reports: list[QualityReport] = field(default_factory=list)
    tracks: list[Track] = field(default_factory=list)

    @property
    def phantom(self) -> str:
        return self.series.survey_record["placement"]["label"]  # type: ignore[index]

    @property
    def judged(self) -> bool:
        """A lone scan is its own baseline, so it passes nothing unless limits were set."""
        return len(self.reports) > 1 or all(track.set_by_user for track in self.tracks)

    @property
    def failing(self) -> list[Track]:
        last = self.reports[-1].series_id
        return [t for t in self.tracks if t.latest.series == last and not t.latest.within]


def trends_of(scanner: Scanner) -> list[Trend]:
    """The longest first."""
    analyses = Analysis.objects.filter(CURRENT_ANALYSIS, protocol__scanner=scanner)
    reports = QualityReport.objects.filter(analyses__in=analyses).select_related("series")
    alike: dict[Hashable, list[Trend]] = defaultdict(list)
    for report in reports.defer("record", "placement").order_by("series_id"):
        series = report.series
        trends = alike[_technique(series)]
        trend = next((each for each in trends if _same_levels(each.series, series)), None)
        if trend is None:
            trends.append(trend := Trend(series))
        trend.reports.append(report)

    limits = Tolerance.objects.filter(first_series__protocol__scanner=scanner)
    by_series: dict[int, list[Tolerance]] = defaultdict(list)
    for limit in limits:
        by_series[limit.first_series_id].append(limit)
    found = [trend for trends in alike.values() for trend in trends]
    for trend in found:
        trend.reports.sort(key=lambda report: _date(report.series))
        own = (limit for report in trend.reports for limit in by_series[report.series_id])
        newest = {limit.metric: limit for limit in sorted(own, key=lambda limit: limit.pk)}
        trend.tracks = _tracks(trend.reports, newest)
    return sorted((trend for trend in found if trend.tracks), key=lambda t: -len(t.reports))


def _technique(series: Series) -> Hashable:
    h, phantom = series.header, series.survey_record["placement"]["phantom"]  # type: ignore[index]
    return phantom, h.kvp, h.kernel, h.processing, round(h.thickness_mm or 0, 2), series.curve_label


def _same_levels(a: Series, b: Series) -> bool:
    def close(x: float | None, y: float | None) -> bool:
        return math.isclose(x or 0, y or 0, rel_tol=SAME_WITHIN)

    def size_cm(series: Series) -> float:
        sections = series.survey_record["sections"]  # type: ignore[index]
        return max((section["wed_cm"] or 0 for section in sections), default=0)

    if a.ctdivol_mgy and b.ctdivol_mgy:
        return close(a.ctdivol_mgy, b.ctdivol_mgy) and close(size_cm(a), size_cm(b))
    return close(a.rotation_mas, b.rotation_mas) and close(size_cm(a), size_cm(b))


def _date(series: Series) -> str:
    return series.header.acquired_on or series.created_at.date().isoformat()


def _tracks(reports: list[QualityReport], limits: dict[str, Tolerance]) -> list[Track]:
    tracks: dict[str, Track] = {}
    for report in reports:
        date = _date(report.series)
        for metric in report.metrics:
            key, value = metric["key"], metric["value"]
            if key not in tracks:
                own = limits.get(key)
                base, width = (own.baseline, own.tolerance) if own else (value, metric["tolerance"])
                tracks[key] = Track(
                    key, metric["label"], metric["unit"], base, width, bool(own), []
                )
            within = abs(value - tracks[key].baseline) <= tracks[key].tolerance
            tracks[key].readings.append(Reading(report.series_id, date, value, within))
    return list(tracks.values())
