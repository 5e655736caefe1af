"""The WSGI application."""

from django.core.wsgi import get_wsgi_application

import ctqa_site.celery  # noqa: F401 (names the settings, and the broker that requests send jobs to)

application = get_wsgi_application()
