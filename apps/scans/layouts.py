"""Every phantom layout that a scan can be given: the built-in ones and the users' own."""

from collections import Counter

from apps.scans.models import Phantom
from ml.phantoms.layouts import Layout, built_in_layouts


def all_layouts() -> dict[str, Layout]:
    """By key: the layout's name, with ".2" and so on for further variants of one model."""
    seen: Counter[str] = Counter()
    layouts = {}
    for layout in (*built_in_layouts(), *(phantom.layout for phantom in Phantom.objects.all())):
        seen[layout.name] += 1
        layouts[layout.name + (f".{seen[layout.name]}" if seen[layout.name] > 1 else "")] = layout
    return layouts
