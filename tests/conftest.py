import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public scans and tables, which is not part of the repository."""
    folder = os.environ.get("CTQA_REFERENCE_DATA")
    if not folder:
        pytest.skip("CTQA_REFERENCE_DATA is not set")
    return Path(folder)
