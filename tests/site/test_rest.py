import pytest
from django.core.management import call_command
from django.db import connection
from django.test import Client

from apps.core.spreadsheet import csv_response
from apps.protocols.models import Scanner
from tests.site.scans import listed, upload, write_scan

pytestmark = pytest.mark.django_db


def test_the_openapi_description_is_valid_and_complete(tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")


def test_the_migrations_match_the_models():
    call_command("makemigrations", check=True, dry_run=True)


def test_lists_come_in_pages(api):
    Scanner.objects.bulk_create(Scanner(name=f"CT {n:03}", header_name=n) for n in range(101))
    first = api.get("/api/scanners/").json()
    assert (first["count"], len(first["results"])) == (101, 100)
    assert [row["name"] for row in api.get(first["next"]).json()["results"]] == ["CT 100"]


def test_filters_select_and_refuse(api, browser, tmp_path):
    upload(api, write_scan(tmp_path))
    real = upload(api, write_scan(tmp_path, seed=2, manufacturer="Acme"))
    protocol = real["series"][0]["protocol"]
    for query in ({"simulated": False}, {"protocol": protocol}):
        assert [s["uid"] for s in listed(api, "series", **query)] == ["2.25.2"]
        assert [m["series_uid"] for m in listed(api, "measurements", **query)] == ["2.25.2"]
        assert [c["series_uids"] for c in listed(api, "curves", **query)] == [["2.25.2"]]
        assert [r["protocol"] for r in listed(api, "recommendations", **query)] == [protocol]
    found = browser.get("/series/", {"q": "acme water"}).text
    assert ("Water 2" in found, "Water 1" in found) == (True, False)
    assert len(listed(api, "series", upload=real["id"])) == 1
    assert len(listed(api, "curves", status="needs_more_doses")) == 2
    assert listed(api, "curves", status="found") == []
    assert api.get("/api/curves/", {"protocol": "liver"}).status_code == 400


def test_a_session_needs_its_csrf_token(user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(user)
    assert client.post("/api/uploads/").status_code == 403


def test_absurd_requests_are_refused_and_do_not_crash(api):
    for body in ("[" * 100_000, r'{"ctdi_phantom_cm": "\ud800"}'):
        response = api.post("/api/current-doses/", body, content_type="application/json")
        assert response.status_code == 400
    # PostgreSQL can compare a key with any number, and finds nothing.
    expected = 400 if connection.vendor == "sqlite" else 200
    assert api.get("/api/curves/", {"protocol": "1e40"}).status_code == expected


def test_a_filter_takes_any_time_zone(api):
    assert listed(api, "uploads", created_at__gte="2025-01-01T00:00:00+22:00") == []


def test_options_of_a_put_without_a_row_does_not_crash(api):
    assert api.options("/api/planner-trainings/in-use/").status_code == 405


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    row = ["=1+1", "\t@SUM(A1)", "a;=2", "-air", -970.5, None]
    lines = csv_response("a.csv", "abcdef", [row]).content.decode().splitlines()
    assert lines[1] == '"\'=1+1","\'\t@SUM(A1)","a;=2","\'-air",-970.5,""'
