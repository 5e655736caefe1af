from functools import partial

import pytest

from tests.deployment import services, sites


@pytest.fixture(scope="session")
def database():
    if not services.INSTALLED:
        pytest.skip("PostgreSQL or Redis is not installed")
    with services.postgres() as server:
        yield server


@pytest.fixture
def new_shared_site(database):
    return partial(sites.new_site, "shared", database=database)
