"""The Celery application."""

import os

from celery import Celery
from kombu.transport.sqlalchemy import Transport

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ctqa_site.settings")

# As a transport option this would be handed to SQLAlchemy, which refuses it.
Transport.polling_interval = 0.1

app = Celery("ctqa")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
app.set_default()  # for the threads of the web server
