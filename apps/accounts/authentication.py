"""REST sign-in by `Authorization: Token KEY`."""

from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from apps.accounts.models import Token, User


class HashedTokenAuthentication(TokenAuthentication):
    def authenticate_credentials(self, key: str) -> tuple[User, Token]:
        tokens = Token.objects.select_related("user").filter(user__is_active=True)
        token = tokens.filter(digest=Token.digest_of(key)).first()
        if token is None:
            raise AuthenticationFailed("This token is unknown or was revoked.")
        return token.user, token
