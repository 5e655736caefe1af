"""Pages at the root, REST under /api/."""

from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.routers import DefaultRouter

from apps.core import api as core

router = DefaultRouter()
router.include_format_suffixes = False
router.register("jobs", core.JobViewSet)

urlpatterns = [
    path("", include("apps.accounts.urls")),
    path("", include("apps.core.urls")),
    path("api/", include((router.urls, "api"))),
    path("api/schema/", SpectacularAPIView.as_view(), name="schema"),
    # The split view has no inline script, which the content security policy would block.
    path("api/docs/", SpectacularSwaggerSplitView.as_view(), name="api-docs"),
]
