"""The two search-array experiments of the ObViS paper, on COIL-100 objects, with VSLE as the observer.

The observer has the target's descriptor as a model image, and a noisy descriptor of each of eight objects.
A fixation reveals one object's true label. The observer fixates the object with the highest estimate, and
responds "present" when it finds the target, or "absent" when every estimate is below a threshold.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from activesearch import images
from activesearch.geometry import Array
from activesearch.perceive import obvis
from activesearch.search.covariance import compute_median_distance
from activesearch.search.vsle import VSLE
from activesearch_sim.paper import published
from activesearch_sim.paper.tasks import load_coil_objects

NOISE_SCALE = 0.5
"""The Gaussian noise has the covariance of the descriptors, and this fraction of their standard deviation."""
STOP_THRESHOLD = 0.125
"""The observer responds "absent" when every estimate is below this, which is twice the prior."""
_PRIOR = 1 / 16
"""One of eight objects is the target, in half of the trials."""
_TRIALS_PER_BLOCK = 100


class _Block(NamedTuple):
    """The composition of the array in each trial of a block."""

    target_count: int
    similar_count: int
    dissimilar_count: int


_BLOCKS_BY_EXPERIMENT = {
    "1": (_Block(0, 8, 0), _Block(0, 0, 8), _Block(1, 7, 0), _Block(1, 0, 7)),
    "2": (_Block(1, 4, 3), _Block(0, 4, 4), _Block(0, 4, 4), _Block(1, 3, 4)),
}


def run_experiments(data_directory: Path, seed: int) -> dict[str, Any]:
    """Return the results of both experiments, under the key `obvis`."""
    descriptors = compute_descriptors(data_directory)
    rng = np.random.default_rng(seed)
    results = {name: run_experiment(name, descriptors, rng) for name in _BLOCKS_BY_EXPERIMENT}
    return {"obvis": {"noise": NOISE_SCALE, "give_up": STOP_THRESHOLD} | results}


def compute_descriptors(data_directory: Path) -> Array:
    """Return the ObViS descriptor of each COIL-100 object, one per row."""
    return np.array([obvis.describe(images.read(item.path)) for item in load_coil_objects(data_directory)])


def run_experiment(
    name: str,
    descriptors: Array,
    rng: np.random.Generator,
    noise_scale: float = NOISE_SCALE,
    stop_threshold: float = STOP_THRESHOLD,
) -> dict[str, Any]:
    """Return the accuracy, and the mean fixations on each kind of distractor in the trials that show it."""
    object_count = len(descriptors)
    neighbour_order = np.argsort(obvis.distance(descriptors[:, None], descriptors), axis=1, kind="stable")
    covariance_factor = (descriptors - descriptors.mean(axis=0)) / np.sqrt(object_count)
    length_scale = compute_median_distance(descriptors)
    # By condition and distractor kind: for each trial, the fixations of VSLE and of a random order.
    fixation_counts: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    is_correct = []
    for block in _BLOCKS_BY_EXPERIMENT[name]:
        kinds = np.repeat(["target", "similar", "dissimilar"], block)
        condition = "present" if block.target_count else "absent"
        for target_index in np.resize(rng.permutation(object_count), _TRIALS_PER_BLOCK):
            nearest_first = neighbour_order[target_index][neighbour_order[target_index] != target_index]
            array_indices = np.concatenate(
                [
                    np.full(block.target_count, target_index),
                    nearest_first[: block.similar_count],
                    nearest_first[::-1][: block.dissimilar_count],
                ]
            )
            noise = noise_scale * rng.normal(size=(len(array_indices), object_count)) @ covariance_factor
            noisy_descriptors = descriptors[array_indices] + noise
            search = VSLE(noisy_descriptors, _PRIOR, scale=length_scale, models=descriptors[target_index])
            fixated_kinds = _run_trial(search, kinds, stop_threshold)
            is_correct.append(("target" in fixated_kinds) == bool(block.target_count))
            for kind, count in (("similar", block.similar_count), ("dissimilar", block.dissimilar_count)):
                if count:
                    # A random order fixates half of the distractors before a target, and all without one.
                    random_count = count / 2 if block.target_count else count
                    fixation_counts[condition, kind].append((fixated_kinds.count(kind), random_count))

    def compute_means(column: int) -> dict[str, dict[str, float]]:
        return {
            condition: {
                kind: float(np.mean(fixation_counts[condition, kind], axis=0)[column]) for kind in row
            }
            for condition, row in published.FIXATIONS[name].items()
        }

    return {
        "looks": compute_means(0),
        "accuracy": 100 * float(np.mean(is_correct)),
        "random": compute_means(1),
        "published": {"looks": published.FIXATIONS[name], "accuracy": published.ACCURACY[name]},
    }


def _run_trial(search: VSLE, kinds: Array, stop_threshold: float) -> list[str]:
    """Return the kind of each object that `search` fixates, in order."""
    fixated_kinds: list[str] = []
    while "target" not in fixated_kinds:
        index = search.best()
        if index is None or search.estimates()[index] < stop_threshold:
            break
        fixated_kinds.append(str(kinds[index]))
        search.update(index, kinds[index] == "target")
    return fixated_kinds
