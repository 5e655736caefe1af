"""Model fields that several apps use."""

import math
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models


def finite(value: float) -> None:
    if not math.isfinite(value):  # NaN passes every comparison with a limit
        raise ValidationError("Enter a number.")


def between(low: float, high: float) -> list[Any]:
    """Validators for a number, which hold in forms and in REST alike."""
    return [finite, MinValueValidator(low), MaxValueValidator(high)]


class StoredFileField(models.CharField):
    """The name of a file in the store, which keeps a file for as long as any row names it."""

    def __init__(self, **options: Any) -> None:
        options.update(max_length=80, db_index=True)
        super().__init__(**options)
