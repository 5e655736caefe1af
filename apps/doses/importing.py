"""What an upload holds besides images: dose reports, dose tables and outlines."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.urls import reverse

from apps.core.records import from_json, to_json
from apps.doses import exams
from apps.doses.models import Event, Exam, Part, StoredOutline
from apps.protocols.models import Scanner
from apps.scans import services as scans
from apps.scans.models import Series, Upload
from ml.dose.exposure import mean_along_z, reported_for
from ml.dose.ranges import place_outlines
from ml.dose.scans import grid_of
from ml.formats.attachments import read_events, read_outlines
from ml.formats.events import DoseEvent, merge_events
from ml.formats.outlines import Grid, Outline
from ml.formats.reading import Inventory
from ml.formats.volume import SeriesHeader, Skipped
from ml.types import UnusableInput

_BATCH = 500  # rows to a query, below SQLite's limit on variables


def take_attachments(
    upload: Upload, inventory: Inventory, series: list[Series], **_: Any
) -> list[dict[str, str]]:
    page = upload.get_absolute_url()
    events = read_events(inventory)
    new_events = _store_events(events)
    studies = sorted({event.study_uid for event in events} - {""})
    touched = {each.pk: each for each in series}
    for batch in _batches(studies):
        touched |= Series.objects.filter(study_uid__in=batch).in_bulk()
        for exam in Exam.objects.filter(study_uid__in=batch):
            exams.revise(exam, page=page)
    supplied = sum(_supply_dose(each) for each in touched.values())
    outlines = _store_outlines(upload, inventory, series)

    notes = []
    if events:
        text = f"Irradiation events: {len(events)}, of which {new_events} new"
        text += f"; they give CTDIvol to {supplied} series." if supplied else "."
        notes.append({"text": text, "page": reverse("events")})
    if outlines:
        organs = ", ".join(sorted({outline.organ for outline in outlines}))
        notes.append({"text": f"Outlines of {organs}.", "page": reverse("exams")})
    return notes


def drop_simulated_events(instance: Scanner, **_: Any) -> None:
    """They name no scanner row, but must go when the rest of the simulated data does."""
    if instance.simulated and not Scanner.objects.filter(simulated=True).exists():
        Event.objects.filter(simulated=True).delete()


def _batches(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + _BATCH] for start in range(0, len(items), _BATCH)]


def _store_events(events: Sequence[DoseEvent]) -> int:
    """Keep each event once, and return how many are new."""
    new = 0
    for batch in _batches(events):
        with transaction.atomic():
            known = Event.objects.in_bulk([e.event_uid for e in batch], field_name="event_uid")
            merged = [
                merge_events(known[e.event_uid].event, e) if e.event_uid in known else e
                for e in batch
            ]
            Event.objects.bulk_create(
                (
                    Event(
                        event_uid=event.event_uid,
                        study_uid=event.study_uid,
                        simulated=event.simulated,
                        record=to_json(event),
                    )
                    for event in merged
                ),
                update_conflicts=True,
                unique_fields=["event_uid"],
                update_fields=["study_uid", "simulated", "record"],
            )
        new += len(batch) - len(known)
    return new


def _supply_dose(series: Series) -> bool:
    """Note what the reports say of a series now. A later report can also withdraw a match."""
    volume = series.load()
    reported = reported_for(volume, exams.events_for(series.study_uid, volume.event_uids))
    if reported is None:
        scans.report_dose(series, None, None)
        return False
    scans.report_dose(
        series, mean_along_z(reported.ctdivol_mgy, volume.z_mm), reported.ctdi_phantom_cm
    )
    return series.header_ctdivol_mgy is None


def _store_outlines(upload: Upload, inventory: Inventory, series: list[Series]) -> list[Outline]:
    files = read_outlines(inventory)
    needs_grids = any(found[0].grid_mm for found in files.values())
    grids = _grids(series) if needs_grids else []
    outlines = []
    for source, found in files.items():
        try:
            outlines += place_outlines(found, grids)
        except UnusableInput as error:
            inventory.skipped.append(Skipped(source.label, str(error)))
    with transaction.atomic():
        StoredOutline.objects.filter(upload_id=upload.pk).delete()  # an earlier attempt's
        StoredOutline.objects.bulk_create(
            StoredOutline(
                upload_id=upload.pk, study_uid=o.study_uid, frame_uid=o.frame_uid, record=to_json(o)
            )
            for o in outlines
        )
        frames = {outline.frame_uid for outline in outlines} - {""}
        in_frame = Exam.objects.filter(parts__series__header_fields__frame_uid__in=frames)
        in_study = Exam.objects.filter(study_uid__in={outline.study_uid for outline in outlines})
        for exam in {*in_frame, *in_study}:
            exams.revise(exam, page=upload.get_absolute_url())
    return outlines


def _grids(series: list[Series]) -> list[tuple[SeriesHeader, Grid]]:
    """A label map belongs to the images that came with it, or else to an exam that is here."""
    if series:
        return [(each.header, grid_of(each.load())) for each in series]
    stored = Part.objects.exclude(inputs_hash="").values_list(
        "record__0__header", "record__0__grid_mm"
    )
    return [(from_json(SeriesHeader, header), tuple(grid)) for header, grid in stored]
