"""The search box of a list."""

from functools import reduce
from operator import or_
from typing import TypeVar

from django.db.models import Q, QuerySet
from django.http import HttpRequest

MOST_WORDS = 10

Rows = TypeVar("Rows", bound=QuerySet)


def searched(request: HttpRequest, rows: Rows, *lookups: str) -> Rows:
    """The rows in which each word of `?q=` matches one of the lookups."""
    for word in request.GET.get("q", "").split()[:MOST_WORDS]:
        rows = rows.filter(reduce(or_, (Q((lookup, word)) for lookup in lookups)))
    return rows
