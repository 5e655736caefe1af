"""A series' image quality, and a scanner's over time."""

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from apps.accounts.views import signed_in_user
from apps.core import jobs
from apps.core.views import cleaned, page_of, refusal_as_message
from apps.detectability import quality_charts, services
from apps.detectability.forms import ToleranceForm
from apps.detectability.models import (
    CURRENT_ANALYSIS,
    CURRENT_POINT,
    Analysis,
    Point,
    QualityReport,
)
from apps.detectability.trends import trends_of
from apps.protocols.models import Scanner
from apps.scans.models import Series


def quality(request: HttpRequest, pk: int) -> HttpResponse:
    series = get_object_or_404(Series.objects.select_related("protocol__scanner"), pk=pk)
    analyses = Analysis.objects.filter(CURRENT_ANALYSIS, protocol=series.protocol)
    report = QualityReport.objects.filter(series=series, analyses__in=analyses).first()
    figures = report and quality_charts.report_figures(report.result, simulated=series.simulated)
    context = {
        "series": series,
        "report": report,
        "figures": figures,
        "points": Point.objects.filter(CURRENT_POINT, series=series),
        "open_jobs": jobs.open_on(series.pages),
    }
    return render(request, "detectability/quality.html", context)


def scanner_list(request: HttpRequest) -> HttpResponse:
    scanners = Scanner.objects.annotate(
        protocol_count=Count("protocols", distinct=True), series_count=Count("protocols__series")
    ).order_by(*Scanner._meta.ordering or ())
    return render(request, "detectability/scanners.html", {"page": page_of(request, scanners)})


def scanner_trends(request: HttpRequest, pk: int) -> HttpResponse:
    scanner = get_object_or_404(Scanner, pk=pk)
    if request.method == "POST":
        with refusal_as_message(request):
            services.set_tolerance(signed_in_user(request), **cleaned(ToleranceForm(request.POST)))
        return redirect(request.get_full_path())
    trends = trends_of(scanner)
    named = [
        t for t in trends if request.GET.get("series") in {str(r.series_id) for r in t.reports}
    ]
    failing = [trend for trend in trends if trend.failing]
    trend = next(iter(named or failing or trends), None)
    context = {
        "scanner": scanner,
        "trends": trends,
        "trend": trend,
        "tracks": [
            (track, quality_charts.track_figure(track, simulated=scanner.simulated))
            for track in (trend.tracks if trend else ())
        ],
    }
    return render(request, "detectability/trends.html", context)
