from collections.abc import Callable
from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest
from django_htmx.http import HttpResponseClientRefresh


class SignInRequired(LoginRequiredMiddleware):
    """Every view needs sign-in unless it opts out. REST views check for themselves."""

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if "HX-Request" in request.headers:  # or the sign-in page would land inside a fragment
            return HttpResponseClientRefresh()
        return super().handle_no_permission(request, view_func)
