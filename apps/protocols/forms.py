from typing import Any

from django import forms

from apps.protocols.models import TASK_FIELDS, Protocol
from ml.observers.linear import all_observers


class TaskForm(forms.ModelForm):
    class Meta:
        model = Protocol
        fields = TASK_FIELDS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        usable = (o for o in all_observers().values() if self.instance.simulated or not o.simulated)
        self.fields["observer"] = forms.ChoiceField(choices=[(o.name, o.label) for o in usable])


class NamesForm(forms.Form):
    protocol = forms.CharField(label="Protocol name", max_length=300)
    scanner = forms.CharField(
        label="Scanner name", max_length=300, help_text="For all of this scanner's protocols."
    )
