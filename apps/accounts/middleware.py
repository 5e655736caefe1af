from collections.abc import Callable
from typing import Any, TypeVar

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.shortcuts import redirect
from django_htmx.http import HttpResponseClientRefresh

View = TypeVar("View", bound=Callable[..., Any])

ACCOUNT_VIEWS_FOR_READERS = ("sign-in", "sign-out", "password", "invitation")


def open_to_readers(view: View) -> View:
    view.open_to_readers = True  # type: ignore[attr-defined]
    return view


class SignInRequired(LoginRequiredMiddleware):
    """Every view needs sign-in unless it opts out. REST views check for themselves."""

    def process_view(self, request: Any, view_func: Callable[..., Any], *arguments: Any) -> Any:
        name = request.resolver_match.view_name
        is_open = hasattr(view_func, "open_to_readers") or name in ACCOUNT_VIEWS_FOR_READERS
        if not is_open and getattr(request.user, "is_reader", False):
            if request.path == "/" or name == "account":
                return redirect("readings")
            raise PermissionDenied("A reader's account can see only the studies that it reads.")
        return super().process_view(request, view_func, *arguments)

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if "HX-Request" in request.headers:  # or the sign-in page would land inside a fragment
            return HttpResponseClientRefresh()
        return super().handle_no_permission(request, view_func)
