from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from apps.accounts.views import signed_in_user
from apps.protocols import services
from apps.protocols.forms import NamesForm, TaskForm
from apps.protocols.models import Protocol


def task(request: HttpRequest, pk: int) -> HttpResponse:
    protocol = get_object_or_404(Protocol, pk=pk)
    form = TaskForm(request.POST or None, instance=protocol)
    if form.is_valid():
        services.set_task(protocol, confirmed_by=signed_in_user(request), **form.cleaned_data)
        return redirect(f"{protocol.get_absolute_url()}?{request.GET.urlencode()}")
    context = {"protocol": protocol, "form": form, "heading": "Task", "action": "Confirm task"}
    return render(request, "protocols/form.html", context)


def names(request: HttpRequest, pk: int) -> HttpResponse:
    protocol = get_object_or_404(Protocol, pk=pk)
    initial = {"protocol": protocol.name, "scanner": protocol.scanner.name}
    form = NamesForm(request.POST or None, initial=initial)
    if form.is_valid():
        services.rename(protocol, form.cleaned_data["protocol"])
        services.rename(protocol.scanner, form.cleaned_data["scanner"])
        return redirect(protocol)
    context = {"protocol": protocol, "form": form, "heading": "Rename", "action": "Rename"}
    return render(request, "protocols/form.html", context)
