"""The Celery application."""

from celery import Celery
from kombu.transport.sqlalchemy import Transport

# As a transport option this would be handed to SQLAlchemy, which refuses it.
Transport.polling_interval = 0.1

app = Celery("ctqa", include=["apps.core.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
