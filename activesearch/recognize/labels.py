"""Resolves the target names that a user provides to a recognizer's labels."""

import difflib
import re
from collections.abc import Iterable

from activesearch.errors import InputError
from activesearch.recognize.protocol import Needs

_MAX_LISTED_LABELS = 100


def resolve_labels(needs: Needs, targets: Iterable[str]) -> tuple[str, ...]:
    """Return the label in `needs` for each target, without duplicates. Case and separators are ignored."""
    labels_by_key = {_normalize_label(label): label for label in needs.labels}
    labels = []
    for target in targets:
        key = _normalize_label(target)
        if target in needs.labels:
            labels.append(target)
        elif key in labels_by_key:
            labels.append(labels_by_key[key])
        else:
            raise InputError(f"the recognizer has no label {target!r}; {_suggest_labels(key, labels_by_key)}")
    return tuple(dict.fromkeys(labels))


def split_names(names: list[str] | str) -> tuple[str, ...]:
    """Return the stripped, non-empty items of a list or a comma-separated string."""
    items = names.split(",") if isinstance(names, str) else names
    return tuple(item.strip() for item in items if item.strip())


def _normalize_label(label: str) -> str:
    return re.sub(r"[\s_-]+", " ", label.casefold()).strip()


def _suggest_labels(target_key: str, labels_by_key: dict[str, str]) -> str:
    similar_keys = difflib.get_close_matches(target_key, labels_by_key, n=3, cutoff=0.5)
    similar_keys += [key for key in labels_by_key if target_key in key.split() and key not in similar_keys]
    if similar_keys:
        return "near matches: " + ", ".join(labels_by_key[key] for key in similar_keys)
    labels = sorted(labels_by_key.values())
    ellipsis = ", ..." if len(labels) > _MAX_LISTED_LABELS else ""
    return "its labels are: " + ", ".join(labels[:_MAX_LISTED_LABELS]) + ellipsis
