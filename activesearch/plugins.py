"""Loads cameras, recognizers and feature extractors from entry points."""

from importlib.metadata import entry_points
from typing import Any, Literal

from activesearch.errors import InputError

PluginKind = Literal["cameras", "recognizers", "features"]


def list_names(kind: PluginKind) -> list[str]:
    """Return the sorted names of the installed plug-ins of `kind`."""
    return sorted(entry_points(group=f"activesearch.{kind}").names)


def load(kind: PluginKind, name: str) -> Any:
    """Return the object of the entry point `name` (case-insensitive) in the group `activesearch.<kind>`."""
    for entry in entry_points(group=f"activesearch.{kind}"):
        if entry.name.casefold() == name.casefold():
            return entry.load()
    raise InputError(f"{name!r} is not among the installed {kind}; use one of: {', '.join(list_names(kind))}")
