import pytest
from django.core.cache import cache
from rest_framework.test import APIClient

from apps.accounts.services import create_token


@pytest.fixture(autouse=True)
def fresh_site(settings, tmp_path):
    settings.STORE_DIR = tmp_path / "store"
    settings.UPLOADS_DIR = tmp_path / "uploads"
    cache.clear()


@pytest.fixture
def user(django_user_model):
    return django_user_model.objects.create_user("ada", password="correct horse", role="physicist")


@pytest.fixture
def browser(client, user):
    """A signed-in client for pages."""
    client.force_login(user)
    return client


@pytest.fixture
def api(user):
    """A REST client with a token."""
    return APIClient(HTTP_AUTHORIZATION=f"Token {create_token(user, 'tests')}")
