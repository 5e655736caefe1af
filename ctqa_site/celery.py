"""Where `celery -A ctqa_site worker` finds its application."""

import os

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ctqa_site.settings")

from apps.core.broker import app

__all__ = ["app"]
