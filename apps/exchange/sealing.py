"""Encryption for what the database must not hold in clear. The key lies outside the database."""

import base64

from cryptography.fernet import Fernet, InvalidToken
from django.utils.crypto import salted_hmac

from ml.types import UnusableInput


def _cipher() -> Fernet:
    return Fernet(base64.urlsafe_b64encode(salted_hmac("sealing", "", algorithm="sha256").digest()))


def seal(content: bytes) -> str:
    return _cipher().encrypt(content).decode()


def unseal(sealed: str) -> bytes:
    try:
        return _cipher().decrypt(sealed)
    except InvalidToken:
        raise UnusableInput("This was encrypted under another secret-key file.") from None
