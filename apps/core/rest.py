"""What all REST views share."""

from typing import Any

from rest_framework import serializers, status
from rest_framework.pagination import PageNumberPagination
from rest_framework.response import Response
from rest_framework.views import exception_handler

from ml.types import UnusableInput


class Paging(PageNumberPagination):
    page_size = 100
    page_size_query_param = "page_size"
    max_page_size = 1000


def interval_field(**options: Any) -> serializers.ListField:
    """A 95% interval as [low, high], or null."""
    return serializers.ListField(
        child=serializers.FloatField(allow_null=True), allow_null=True, read_only=True, **options
    )


def explain_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    """Turn a refusal into a 400 that gives its reason."""
    if isinstance(error, UnusableInput):
        return Response({"detail": str(error)}, status.HTTP_400_BAD_REQUEST)
    if isinstance(error, RecursionError):
        return Response({"detail": "The JSON is nested too deeply."}, status.HTTP_400_BAD_REQUEST)
    return exception_handler(error, context)
