import hashlib
from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm, UserCreationForm
from django.core.cache import cache

from apps.accounts.models import Role, Token, User

MAX_FAILED_SIGN_INS = 10
LOCKOUT_MINUTES = 5


class SignInForm(AuthenticationForm):
    """Refuses a name for a while after repeated wrong passwords."""

    def clean(self) -> dict[str, Any]:
        name = self.cleaned_data.get("username", "")
        key = f"sign-in:{hashlib.sha256(name.encode()).hexdigest()}"
        cache.add(key, 0, LOCKOUT_MINUTES * 60)
        if cache.incr(key) > MAX_FAILED_SIGN_INS:
            raise forms.ValidationError(
                f"Too many wrong passwords. Try again in {LOCKOUT_MINUTES} minutes."
            )
        cleaned = super().clean()
        if self.get_user():
            cache.delete(key)
        return cleaned


class NewUserForm(UserCreationForm):
    class Meta:
        model = User
        fields = ("username",)
        help_texts = {"username": ""}


class RoleForm(forms.Form):
    # Readers are invited from a study and stay readers, so that none has ever seen its truth.
    role = forms.ChoiceField(choices=[(r.value, r.label) for r in Role if r != Role.READER])


class ColleagueForm(NewUserForm):
    role = RoleForm.base_fields["role"]

    class Meta(NewUserForm.Meta):
        fields = ("username", "role")  # type: ignore[assignment]


class TokenForm(forms.ModelForm):
    class Meta:
        model = Token
        fields = ("name",)
        labels = {"name": "What will use it"}
