from importlib import import_module
from typing import Any

from django.apps import AppConfig

from apps.core.signals import site_starting


class WhatIfConfig(AppConfig):
    name = "apps.whatif"

    def ready(self) -> None:
        site_starting.connect(_on_start)


def _on_start(**_: Any) -> None:
    import_module("statsmodels.regression.linear_model")  # or the first slider would wait for it
