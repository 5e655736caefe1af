from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from apps.accounts.models import User
from apps.protocols.models import CurrentDose, Protocol, Scanner
from apps.protocols.signals import protocol_revised
from ml.observers.linear import find_observer
from ml.types import UnusableInput

UNNAMED = "Unnamed protocol"


def protocol_named(name: str, scanner: Scanner) -> Protocol:
    """The scanner's protocol that headers call by this name, created at first sight."""
    protocol, _ = Protocol.objects.get_or_create(
        scanner=scanner, header_name=name, defaults={"name": name or UNNAMED}
    )
    return protocol


def scanner_named(name: str, *, simulated: bool) -> Scanner:
    """The scanner that headers call by this name, created at first sight."""
    scanner, _ = Scanner.objects.get_or_create(
        header_name=name, simulated=simulated, defaults={"name": name}
    )
    return scanner


@transaction.atomic
def revise(protocol: Protocol) -> None:
    """Note that the protocol's stored results no longer hold."""
    Protocol.objects.filter(pk=protocol.pk).update(revision=F("revision") + 1)
    protocol.refresh_from_db(fields=["revision"])
    protocol_revised.send(Protocol, protocol=protocol)


def rename(named: Protocol | Scanner, name: str) -> None:
    """Scans that still carry the old name in their headers keep finding it."""
    named.name = name
    named.save(update_fields=["name"])


@transaction.atomic
def set_task(protocol: Protocol, *, confirmed_by: User | None, **task: Any) -> None:
    """Change the task. A confirmation holds for exactly the task that was confirmed."""
    protocol.refresh_from_db()
    if find_observer(task.get("observer", protocol.observer)).simulated and not protocol.simulated:
        raise UnusableInput("An observer that learned from simulated scans cannot judge real ones.")
    changed = {name: value for name, value in task.items() if getattr(protocol, name) != value}
    if not changed and (confirmed_by is None or protocol.task_confirmed):
        return
    Protocol.objects.filter(pk=protocol.pk).update(
        task_confirmed_by=confirmed_by,
        task_confirmed_at=timezone.now() if confirmed_by else None,
        **changed,
    )
    protocol.refresh_from_db()
    if changed:
        revise(protocol)


def withdraw_confirmation(protocol: Protocol) -> None:
    protocol.task_confirmed_by = protocol.task_confirmed_at = None
    protocol.save(update_fields=["task_confirmed_by", "task_confirmed_at"])


def enter_current_dose(user: User, **dose: Any) -> CurrentDose:
    """Earlier entries stay on record. The newest for a size, kV and CTDI phantom counts."""
    return CurrentDose.objects.create(entered_by=user, **dose)
