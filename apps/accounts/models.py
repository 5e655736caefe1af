import hashlib

from django.contrib.auth.models import AbstractUser
from django.db import models


class User(AbstractUser):
    """A person who may sign in. Staff may add and disable others."""

    # A reader of studies can reach only the views that are marked `open_to_readers`.
    is_reader = models.BooleanField(default=False, editable=False)


class Token(models.Model):
    """A key for REST. Only its hash is kept, so a copy of the database opens nothing."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ("-id",)

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def digest_of(key: str) -> str:
        return hashlib.sha256(key.encode()).hexdigest()
