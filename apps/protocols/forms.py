from django import forms

from apps.protocols.models import TASK_FIELDS, Protocol


class TaskForm(forms.ModelForm):
    class Meta:
        model = Protocol
        fields = TASK_FIELDS


class NamesForm(forms.Form):
    protocol = forms.CharField(label="Protocol name", max_length=300)
    scanner = forms.CharField(
        label="Scanner name", max_length=300, help_text="For all of this scanner's protocols."
    )
