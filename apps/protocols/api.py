from typing import Any

from django.db import transaction
from rest_framework import mixins, serializers, viewsets

from apps.accounts.views import signed_in_user
from apps.core.rest import PatchableViewSet
from apps.protocols import services
from apps.protocols.models import TASK_FIELDS, CurrentDose, Protocol, Scanner


class ScannerSerializer(serializers.ModelSerializer):
    class Meta:
        model = Scanner
        fields = ("id", "name", "header_name", "simulated")


class ScannerViewSet(PatchableViewSet):
    """Scanners, which are created from headers and can be renamed."""

    queryset = Scanner.objects.all()
    serializer_class = ScannerSerializer
    filterset_fields = {"name": ["exact", "icontains"], "simulated": ["exact"]}


class ProtocolSerializer(serializers.ModelSerializer):
    simulated = serializers.BooleanField(read_only=True)
    task_confirmed = serializers.BooleanField(
        required=False, help_text="Changing the task clears this, unless the same request sets it."
    )

    class Meta:
        model = Protocol
        fields = (
            *("id", "name", "header_name", "scanner", "simulated", *TASK_FIELDS),
            *("task_confirmed", "task_confirmed_at"),
        )
        read_only_fields = ("scanner",)


class ProtocolViewSet(PatchableViewSet):
    """Protocols and their detection tasks."""

    queryset = Protocol.objects.select_related("scanner")
    serializer_class = ProtocolSerializer
    filterset_fields = {
        "name": ["exact", "icontains"],
        "scanner": ["exact"],
        "scanner__simulated": ["exact"],
    }

    @transaction.atomic
    def perform_update(self, serializer: Any) -> None:
        protocol, task = serializer.instance, dict(serializer.validated_data)
        if "name" in task:
            services.rename(protocol, task.pop("name"))
        confirmed = task.pop("task_confirmed", None)
        user = signed_in_user(self.request) if confirmed else None
        services.set_task(protocol, confirmed_by=user, **task)
        if confirmed is False:
            services.withdraw_confirmation(protocol)


class CurrentDoseSerializer(serializers.ModelSerializer):
    simulated = serializers.BooleanField(source="protocol.simulated", read_only=True)

    class Meta:
        model = CurrentDose
        fields = (
            *("id", "protocol", "wed_cm", "kvp", "ctdi_phantom_cm", "ctdivol_mgy"),
            *("simulated", "entered_at"),
        )
        extra_kwargs = {"kvp": {"required": True}}


class CurrentDoseViewSet(
    mixins.CreateModelMixin, mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet
):
    """What a protocol gives today at a size, kV and CTDI phantom. The newest entry counts."""

    queryset = CurrentDose.objects.select_related("protocol__scanner")
    serializer_class = CurrentDoseSerializer
    filterset_fields = ("protocol",)

    def perform_create(self, serializer: Any) -> None:
        user = signed_in_user(self.request)
        serializer.instance = services.enter_current_dose(user, **serializer.validated_data)
