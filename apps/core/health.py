"""What a monitor or a load balancer asks. Neither answer says anything of the site's data."""

import tempfile

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse

from apps.core import broker, disk
from apps.core.middleware import View
from apps.core.models import Job


def _database() -> None:
    Job.objects.exists()


def _storage() -> None:
    disk.require_room()
    tempfile.TemporaryFile(dir=settings.DATA_DIR).close()


def _broker() -> None:
    with broker.app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        connection.channel().close()


def _readiness() -> JsonResponse:
    works = {}
    for name, check in {"database": _database, "storage": _storage, "broker": _broker}.items():
        try:
            check()
            works[name] = True
        except Exception:
            works[name] = False
    ready = all(works.values())
    return JsonResponse({"ready": ready} | works, status=200 if ready else 503)


def probes(get_response: View) -> View:
    """Middleware, because a monitor comes without a session, TLS or the site's host name."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path == "/health/":
            return JsonResponse({"alive": True})
        return _readiness() if request.path == "/ready/" else get_response(request)

    return middleware
