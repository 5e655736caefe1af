from typing import Any

from django.apps import AppConfig

from apps.core.signals import site_starting


class ScansConfig(AppConfig):
    name = "apps.scans"

    def ready(self) -> None:
        site_starting.connect(_on_start)


def _on_start(demo: bool, **_: Any) -> None:
    from apps.core import store
    from apps.scans import uploads

    uploads.discard_abandoned()
    store.sweep()
    if demo:
        uploads.load_demo()
