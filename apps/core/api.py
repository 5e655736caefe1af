from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core import jobs
from apps.core.models import Job
from ml.types import UnusableInput


class JobSerializer(serializers.ModelSerializer):
    class Meta:
        model = Job
        fields = (
            *("id", "title", "status", "progress", "step", "error", "attempts", "page"),
            *("queue", "simulated", "created_at", "finished_at"),
        )


class JobViewSet(viewsets.ReadOnlyModelViewSet):
    """Imports and analyses, the newest first."""

    queryset = Job.objects.all()
    serializer_class = JobSerializer
    filterset_fields = {"status": ["exact", "in"], "created_at": ["gte"]}

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, pk: str) -> Response:
        """Queue a failed job again."""
        if not jobs.retry(self.get_object()):
            raise UnusableInput("Only a failed job can be retried.")
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """End a waiting or running job. It then counts as failed, and can be retried."""
        jobs.cancel(self.get_object())
        return self.retrieve(request)
