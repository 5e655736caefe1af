"""Water-equivalent diameter and landmarks, on analytic shapes and on public exams."""

from dataclasses import replace

import numpy as np
import pytest

from ml.dose.ranges import landmark_range
from ml.dose.scans import measure_scans
from ml.formats.reading import read_paths
from tests.ml import bodies
from tests.ml.bodies import as_volume, cropped, public_chests, public_nifti


def ellipse_on_table(width_mm, depth_mm, table, pixel_mm=0.9765625):
    """Sampled at twice the resolution, so that edges hold partial pixels."""
    y, x = (np.indices((1024, 1024)) - 511.5) * pixel_mm / 2
    below = y - depth_mm / 2
    curved = below + x**2 / 1400
    hu = np.full(x.shape, -1000.0)
    under = np.abs(x) < 215
    if table == "slab":
        hu[under & (below >= 0) & (below < 20)] = 200
    elif table == "thin":
        hu[under & (below >= 0) & (below < 5)] = 300
    elif table == "apart":
        hu[under & (below >= 8) & (below < 30)] = 100
    elif table == "curved":
        hu[under & (curved >= 0) & (curved < 14)] = 100
    elif table == "hollow":
        hu[under & (curved >= 0) & (curved < 45)] = 200
        hu[(np.abs(x) < 211) & (curved >= 4) & (curved < 41)] = -930
    hu[(2 * x / width_mm) ** 2 + (2 * y / depth_mm) ** 2 <= 1] = 0
    hu = hu.reshape(512, 2, 512, 2).mean(axis=(1, 3))
    return hu + np.random.default_rng(0).normal(0, 10, (3, 512, 512)), pixel_mm


@pytest.mark.parametrize("table", ["slab", "thin", "apart", "curved", "hollow"])
@pytest.mark.parametrize(("width_mm", "depth_mm"), [(140, 110), (300, 200), (420, 300)])
def test_wed_of_a_water_ellipse_leaves_out_the_table(width_mm, depth_mm, table):
    (scan,) = measure_scans(as_volume(*ellipse_on_table(width_mm, depth_mm, table)))
    assert scan.wed_cm == pytest.approx([np.sqrt(width_mm * depth_mm) / 10] * 3, rel=0.01)


def test_a_prone_patient_has_the_table_in_front():
    hu, pixel_mm = ellipse_on_table(300, 200, "slab")
    (scan,) = measure_scans(as_volume(hu[:, ::-1], pixel_mm, patient_position="HFP"))
    assert scan.wed_cm[0] == pytest.approx(np.sqrt(600), rel=0.01)


def test_arms_beside_the_body_count():
    hu, pixel_mm = ellipse_on_table(300, 200, "thin")
    y, x = (np.indices((512, 512)) - 255.5) * pixel_mm
    hu[:, np.hypot(np.abs(x) - 200, y) < 40] += 1000
    (scan,) = measure_scans(as_volume(hu, pixel_mm))
    assert scan.wed_cm[0] == pytest.approx(np.sqrt(600 + 2 * 8**2), rel=0.01)


@pytest.mark.parametrize("shape", ["round", "square"])
def test_a_field_inside_the_body_gives_no_wed(shape):
    hu = np.array([bodies.torso_slice(z) for z in (350, 360, 370)])
    (scan,) = measure_scans(as_volume(cropped(hu, 3, 200, shape), 3))
    assert scan.wed_cm == [None] * 3


@pytest.mark.parametrize("scale", [1.0, 0.6])
def test_landmarks_of_a_simulated_adult_and_child(scale):
    hu = np.array([bodies.torso_slice(z, scale) for z in np.arange(0, 530 * scale, 4)])
    anatomy = measure_scans(as_volume(hu, 3, 4))[0].anatomy
    truth = {
        "lung_apex": bodies.APEX_MM,
        "lung_base": bodies.BASE_MM,
        "iliac_crest": bodies.CREST_MM,
    }
    truth |= dict.fromkeys(("right_dome", "left_dome"), bodies.DOME_MM)
    found = {name: z_mm for name, (z_mm, _) in anatomy.landmarks.items()}
    assert found == pytest.approx({name: z * scale for name, z in truth.items()}, abs=7)
    assert (anatomy.scale == 1) == (scale == 1)


def load(reference_data, name):
    with read_paths([reference_data / "patients" / f"{name}.zip"]) as inventory:
        return inventory.series[0].load()


@pytest.mark.parametrize(
    ("name", "z_mm", "wed_cm", "mean_cm"),
    [
        ("chest-philips", -284, 24.5, 26.0),
        ("breast-rtstruct", 21.6, 20.3, 22.0),
        ("chest-siemens-tcm", 192, 24.3, 24.4),
    ],
)
def test_uncorrected_wed_matches_independent_readings(reference_data, name, z_mm, wed_cm, mean_cm):
    (scan,) = measure_scans(load(reference_data, name))
    assert np.interp(z_mm, scan.z_mm, scan.visible_wed_cm) == pytest.approx(wed_cm, rel=0.03)
    assert np.mean(scan.visible_wed_cm) == pytest.approx(mean_cm, rel=0.03)


@pytest.mark.parametrize("name", ["chest-philips", "breast-rtstruct"])
@pytest.mark.parametrize("shape", ["round", "square"])
def test_a_chest_cropped_to_320_mm_keeps_its_wed(reference_data, name, shape):
    whole = load(reference_data, name)
    cut = replace(whole, hu=cropped(whole.hu, whole.pixel_mm, 320, shape))
    before, after = (np.mean(measure_scans(volume)[0].wed_cm) for volume in (whole, cut))
    assert after == pytest.approx(before, rel=0.03)


def test_lung_and_breast_ranges_match_the_clinical_outlines(reference_data):
    anatomy = measure_scans(load(reference_data, "breast-rtstruct"))[0].anatomy
    for organ, outlined_mm in {"lungs": (-107.4, 129.6), "breasts": (-86.4, 51.6)}.items():
        span = landmark_range(organ, anatomy)
        for end, z_mm in zip((span.low, span.high), outlined_mm, strict=True):
            assert abs(end.z_mm - z_mm) < 2 * end.sd_mm


def test_an_abdomen_has_its_kidneys_under_the_labeled_lung_base(reference_data):
    hu, labels = (public_nifti(reference_data, name) for name in ("example_ct", "example_seg"))
    z_mm = 3.0 * np.arange(len(hu))[-len(labels) :]  # the labels cover the top slices
    anatomy = measure_scans(as_volume(hu, 3.0))[0].anatomy
    lung_mm, kidney_mm = (
        z_mm[np.isin(labels, ids).any(axis=(1, 2))] for ids in ((10, 11, 14), (2, 3))
    )
    assert anatomy.landmarks["lung_base"][0] == pytest.approx(lung_mm.min(), abs=6)
    assert landmark_range("kidneys", anatomy).high.z_mm == pytest.approx(kidney_mm.max(), abs=25)
    assert set(anatomy.landmarks) == {"lung_base", "iliac_crest"}


def test_a_hollow_table_under_an_abdomen_is_not_lung(reference_data):
    assert measure_scans(load(reference_data, "abdomen-labeled"))[0].anatomy.landmarks == {}


def test_no_part_of_a_real_chest_passes_for_whole_lungs_or_a_pelvis(reference_data):
    for name, volume in public_chests(reference_data).items():
        low_mm, high_mm = measure_scans(volume)[0].anatomy.lung_span_mm
        assert 200 < high_mm - low_mm < 320, name
        for lost_mm in (45, 100, 180):
            for end, keep in (
                ("lung_base", volume.z_mm > low_mm + lost_mm),
                ("lung_apex", volume.z_mm < high_mm - lost_mm),
            ):
                found = measure_scans(as_volume(volume.hu[keep], 4.0))[0].anatomy.landmarks
                assert not {end, "iliac_crest"} & set(found), (name, lost_mm, found)
