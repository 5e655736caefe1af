from typing import Any

from django.core.paginator import Page, Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from apps.core import jobs
from apps.core.models import Job

ROWS_PER_PAGE = 50


def page_of(request: HttpRequest, rows: Any) -> Page:
    """The page of rows that the request asks for, to be shown with core/paging.html."""
    return Paginator(rows, ROWS_PER_PAGE).get_page(request.GET.get("page"))


def job_list(request: HttpRequest) -> HttpResponse:
    return render(request, "core/jobs.html", {"page": page_of(request, Job.objects.all())})


def job_progress(request: HttpRequest, pk: int) -> HttpResponse:
    """Polled by core/job.html. The page that shows a job reloads when the job ends."""
    job = get_object_or_404(Job, pk=pk)
    if not job.unfinished:
        return HttpResponseClientRefresh()
    return render(request, "core/job.html", {"job": job})


def activity(request: HttpRequest) -> HttpResponse:
    """Polled by core/activity.html. The page reloads when no work is left."""
    if not (unfinished := jobs.unfinished()):
        return HttpResponseClientRefresh()
    return render(request, "core/activity.html", {"jobs": unfinished})


@require_POST
def retry_job(request: HttpRequest, pk: int) -> HttpResponse:
    job = get_object_or_404(Job, pk=pk)
    jobs.retry(job)
    return redirect(job.page)
