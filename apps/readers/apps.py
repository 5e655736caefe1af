from django.apps import AppConfig

from ml.observers.linear import LEARNED_OBSERVERS


class ReadersConfig(AppConfig):
    name = "apps.readers"

    def ready(self) -> None:
        from apps.readers.models import learned_observers

        LEARNED_OBSERVERS.append(learned_observers)
