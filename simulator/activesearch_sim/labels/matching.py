"""Comparison of the directories of images and labels that have the same file name."""

import filecmp
import re
from collections.abc import Sequence
from pathlib import Path

from activesearch.errors import InputError
from activesearch_sim.labels.annotated_image import normalize_name

_CONTAINER_NAMES = ("images", "labels")
_SPLIT_PATTERN = re.compile(r"(?:obj_)?(train|val|test)(?:ing|id|idation)?(?:\d*|_data)")


def get_directory_key(path: Path) -> tuple[str, ...]:
    """Return the directory names of `path`, except `images` and `labels`, so parallel trees compare equal."""
    return tuple(name for name in map(normalize_name, path.parent.parts) if name not in _CONTAINER_NAMES)


def is_conflicting(first: Path, second: Path) -> bool:
    """Return whether two paths lie in different subsets, such as `train` and `val`."""
    return any(
        (first_names := get_names(first))
        and (second_names := get_names(second))
        and first_names.isdisjoint(second_names)
        for get_names in (_get_split_names, _get_subdirectory_names)
    )


def is_split_name(name: str) -> bool:
    """Return whether `name` is that of a training, validation or test directory."""
    return bool(_SPLIT_PATTERN.fullmatch(normalize_name(name)))


def _get_split_names(path: Path) -> set[str]:
    matches = (_SPLIT_PATTERN.fullmatch(normalize_name(name)) for name in path.parent.parts[-2:])
    return set([match[1] for match in matches if match][-1:])


def _get_subdirectory_names(path: Path) -> set[str]:
    """Return the directory names below the last `images` or `labels`, with split names normalized."""
    names = [normalize_name(name) for name in path.parent.parts]
    indices = [index for index, name in enumerate(names) if name in _CONTAINER_NAMES]
    subdirectories = names[indices[-1] + 1 :] if indices else []
    return {match[1] if (match := _SPLIT_PATTERN.fullmatch(name)) else name for name in subdirectories}


def find_best_match(path: Path, candidates: Sequence[Path], source: Path) -> int | None:
    """Return the index of the candidate that shares the most directory names with `path`.

    The result is None if every candidate conflicts with `path`. A tie is an error, reported for `source`.
    """
    names, scores = set(get_directory_key(path)), {}
    for index, candidate in enumerate(candidates):
        if not is_conflicting(path, candidate):
            candidate_names = set(get_directory_key(candidate))
            has_same_parent = normalize_name(path.parent.name) == normalize_name(candidate.parent.name)
            scores[index] = len(names & candidate_names), candidate_names <= names, has_same_parent
    best_score = max(scores.values(), default=None)
    best = [index for index, score in scores.items() if score == best_score]
    if len(best) > 1:
        raise InputError(
            f"{source}: {path} matches both {candidates[best[0]]} and {candidates[best[1]]}; "
            "give each its own name or directory"
        )
    return best[0] if best else None


def is_same_image(first: Path, second: Path) -> bool:
    """Return whether two files have the same content."""
    return first.samefile(second) or filecmp.cmp(first, second, shallow=False)
