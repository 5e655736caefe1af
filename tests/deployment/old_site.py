"""A small data folder of simulated data, which every later version must open.

`python -m tests.deployment.old_site` made it. After a release, add a migration and leave it be.
"""

import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

from tests.deployment import samples
from tests.deployment.sites import new_site

ARCHIVE = Path(__file__).with_name("site-0.1.0.zip")


def facts(site):
    """Stored results, which hold even once a later method has measured everything again."""
    exam = site.listed("exams")[0]["id"]
    return {
        "series": sorted([each["uid"], each["slices"]] for each in site.listed("series")),
        "recommended_mgy": site.json("curves/1/")["optimum"]["recommended_mgy"],
        "doses": site.listed(f"exams/{exam}/history")[-1]["summary"],
        "events": sorted(event["ctdivol_mgy"] for event in site.listed("events")),
        "studies": [study["name"] for study in site.listed("studies")],
        "lung_top_z_mm": [row["plan"]["lung_top_z_mm"] for row in site.listed("plans")],
    }


if __name__ == "__main__":
    with new_site() as site, zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_LZMA) as archive:
        samples.fill(site.start())
        archive.writestr("facts.json", json.dumps(facts(site)))
        site.stop()
        with closing(sqlite3.connect(site.data_dir / "ctqa.sqlite3")) as database:
            database.executescript("DELETE FROM django_session; VACUUM")
        for path in (site.data_dir / "ctqa.sqlite3", *sorted(site.data_dir.glob("store/*"))):
            archive.write(path, path.relative_to(site.data_dir))
