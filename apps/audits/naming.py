"""From the names that scanners and dose systems use to the department's own."""

from collections.abc import Iterable, Mapping

from django.db import transaction
from django.db.models import Model

from apps.audits.models import ProtocolName, ReferenceLevel, ScannerName
from apps.protocols import services as protocols
from apps.protocols.models import Protocol, Scanner
from ml.audit import names
from ml.types import UnusableInput


@transaction.atomic
def note_names(
    exams: Mapping[tuple[str, str], int], *, simulated: bool
) -> dict[tuple[str, str], ProtocolName]:
    """The row of each raw scanner and protocol name. A new name stands for itself at first."""
    scanners = {row.raw: row for row in ScannerName.objects.filter(simulated=simulated)}
    rows = ProtocolName.objects.filter(scanner_name__simulated=simulated).select_related(
        "scanner_name"
    )
    known = {(row.scanner_name.raw, row.raw): row for row in rows}
    for (scanner, raw), count in exams.items():
        if scanner not in scanners:
            own = protocols.scanner_named(scanner or "Unknown scanner", simulated=simulated)
            scanners[scanner] = ScannerName.objects.create(
                raw=scanner, simulated=simulated, scanner=own
            )
        if (scanner, raw) not in known:
            protocol = None if names.is_test(raw) else _protocol_for(raw, scanners[scanner].scanner)
            known[scanner, raw] = ProtocolName.objects.create(
                scanner_name=scanners[scanner], raw=raw, protocol=protocol, exams=count
            )
    for key, row in known.items():
        if row.exams != exams.get(key, 0):
            ProtocolName.objects.filter(pk=row.pk).update(exams=exams.get(key, 0))
    return known


def _protocol_for(name: str, scanner: Scanner) -> Protocol:
    same = scanner.protocols.filter(name__iexact=name).order_by("id").first()
    return same or protocols.protocol_named(name, scanner)


def level_by_name(name: str, levels: Iterable[ReferenceLevel]) -> ReferenceLevel | None:
    """The one level whose examination has the very words of the protocol's name."""
    same = [each for each in levels if names.words_of(each.examination) == names.words_of(name)]
    return same[0] if len(same) == 1 else None


def suggestions(rows: Iterable[ProtocolName]) -> dict[int, str]:
    """For unconfirmed names: a name in use elsewhere that seems to mean the same."""
    rank: dict[tuple[bool, str], tuple[bool, int]] = {}
    # People's choices and protocols with phantom scans come first, then the most used.
    vouched = set(
        Protocol.objects.filter(series__isnull=False).values_list("scanner__simulated", "name")
    )
    for key in vouched:
        rank[key] = (True, 0)
    used = ProtocolName.objects.exclude(protocol=None)
    for simulated, name, confirmed, exams in used.values_list(
        "scanner_name__simulated", "protocol__name", "confirmed", "exams"
    ):
        was = rank.get((simulated, name), (False, 0))
        rank[simulated, name] = (was[0] or confirmed, was[1] + exams)
    ranked = sorted(rank, key=lambda key: (rank[key], -len(key[1])), reverse=True)
    found = {}
    for row in rows:
        if row.protocol and not row.confirmed:
            known = (name for simulated, name in ranked if simulated == row.scanner_name.simulated)
            if (best := names.suggest(row.raw, known)) and best != row.protocol.name:
                found[row.pk] = best
    return found


@transaction.atomic
def map_protocol(row: ProtocolName, name: str) -> None:
    """Count the raw name's exams under this name. An empty one leaves them out of audits."""
    former, scanner = row.protocol, row.scanner_name.scanner
    row.protocol = _protocol_for(name, scanner) if name else None
    row.confirmed = True
    row.save()
    if former and former != row.protocol and not former.task_confirmed:
        _delete_if_unused(former)


@transaction.atomic
def map_scanner(row: ScannerName, scanner: Scanner) -> None:
    if scanner.simulated != row.simulated:
        raise UnusableInput("Simulated and real scanners cannot be joined.")
    former, row.scanner = row.scanner, scanner
    if former == scanner:
        return
    row.save()
    for name in row.protocol_names.select_related("protocol"):
        if was := name.protocol:
            name.protocol = _protocol_for(was.name, scanner)
            name.save()
            _delete_if_unused(was)
    _delete_if_unused(former)


def _delete_if_unused(row: Model) -> None:
    """A protocol or scanner that only a raw name had called into being."""
    for relation in row._meta.get_fields(include_hidden=True):
        if relation.auto_created and not relation.concrete:
            model, field = relation.related_model, relation.remote_field
            assert isinstance(model, type) and field is not None
            # An empty table of doses by size is made whenever a protocol's page is opened.
            users = model._base_manager.filter(**{field.name: row})
            if model._meta.model_name != "protocoldoses" and users.exists():
                return
    row.delete()
