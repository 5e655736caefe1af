"""An exam's page in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.ml.ct_files import PATIENT, STUDY, save
from tests.ml.test_dose_exams import NO_DOSE, step
from tests.ml.torsos import torso
from tests.site.test_browser import chromium, drop, page, server  # noqa: F401


def test_from_upload_to_an_organ_dose_and_a_dragged_range(server, page, tmp_path):  # noqa: F811
    save(torso(current=step, **NO_DOSE), tmp_path)
    drop(page, tmp_path)
    page.wait_for_url(re.compile(r"/uploads/[\w-]+/"))
    server.wait_for_jobs()
    page.goto(f"{server.address}/exams/")
    page.get_by_role("link", name="Enter").click()
    page.get_by_label("CTDIvol (mGy)", exact=True).fill("10")
    page.get_by_label("CTDIvol (mGy)", exact=True).press("Enter")
    expect(page.locator(".sentence")).to_contain_text("the liver")
    page.wait_for_load_state()
    expect(page.locator(".along-z .main-svg").first).to_be_visible()

    row = page.locator("#organs tr", has_text="Liver")
    low_mm = float(page.get_by_label("Lower end of the liver").input_value())
    dose_before = float(row.locator("td").first.inner_text())
    grip = page.locator('[data-organ="liver"] [data-end="low_mm"]')
    grip.hover()
    box = grip.bounding_box()
    rise_px = 100 * float(page.locator(".along-z").get_attribute("data-px-per-mm"))
    page.mouse.down()
    page.mouse.move(box["x"] + 5, box["y"] + box["height"] / 2 - rise_px, steps=5)
    page.mouse.up()
    expect(row).to_contain_text("Set by a user")
    dragged_mm = float(page.get_by_label("Lower end of the liver").input_value())
    assert dragged_mm == pytest.approx(low_mm + 100, abs=3)
    assert float(row.locator("td").first.inner_text()) < dose_before  # less of it at high current

    row.get_by_role("button", name="Reset").click()
    expect(row).to_contain_text("From landmarks")

    # The real database, its journal, the broker, the store and the logs.
    files = [path for path in server.data_dir.rglob("*") if path.is_file()]
    kept = b"".join(path.read_bytes() for path in files).decode("latin-1")
    assert STUDY in kept
    for secret in ("Zwolinska", "Henrietta", PATIENT["PatientID"], PATIENT["PatientBirthDate"]):
        assert secret not in kept
