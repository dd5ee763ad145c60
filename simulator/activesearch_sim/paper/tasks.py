"""The five search tasks on COIL-100 objects and Berkeley segments: Tables 1 and 2, and Figures 4 to 6."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from scipy.spatial.distance import pdist

from activesearch import images
from activesearch.errors import InputError
from activesearch.geometry import Array
from activesearch.perceive.histograms import chromaticity_histogram
from activesearch.perceive.obvis import gaussian_derivatives
from activesearch.search.covariance import compute_median_distance
from activesearch.search.difficulty import difficulty
from activesearch.search.empirical import estimate_covariance
from activesearch.search.points import compute_nearest_distances
from activesearch.search.vsle import VSLE
from activesearch_sim import labels
from activesearch_sim.paper import published

MAX_CANDIDATES = 100
"""The size of the paper's largest task. Running VSLE from every first candidate takes O(n⁴) time."""
_COIL_LABELS = {"cups": "cup", "cars": "toy_car", "animals": "toy_animal"}
_BERKELEY_LABELS = {"elephants": "elephant", "parasols": "parasol"}
_MIN_COIL_OBJECTS = 17
"""The search arrays need a target, 8 similar distractors and 8 dissimilar ones."""
_MODEL_IMAGE_COUNT = 3
_MAX_MODEL_COMBINATIONS = 120
_BASELINE_RUNS_PER_COMBINATION = 4


def run_experiments(data_directory: Path, seed: int) -> dict[str, Any]:
    """Return each task's difficulty, query counts and covariance, and the search with model images."""
    objects = load_coil_objects(data_directory)
    derivatives = np.array([gaussian_derivatives(images.read(item.path)) for item in objects])
    tasks = {
        name: (derivatives, np.array([label in item.labels for item in objects]))
        for name, label in _COIL_LABELS.items()
    }
    for name, label in _BERKELEY_LABELS.items():
        tasks[name] = _load_berkeley_task(data_directory / "bsds", label)
    for name, (_, is_target) in tasks.items():
        _validate_task(data_directory, name, is_target)
    return {
        "tasks": {name: _evaluate_task(name, *task) for name, task in tasks.items()},
        "model_images": _evaluate_model_images(*tasks["cars"], np.random.default_rng(seed)),
    }


def _validate_task(data_directory: Path, name: str, is_target: Array) -> None:
    candidate_count, target_count = len(is_target), is_target.sum()
    if candidate_count > MAX_CANDIDATES:
        raise InputError(
            f"{data_directory}: the {name} task has {candidate_count} candidates; "
            f"the limit is {MAX_CANDIDATES}"
        )
    min_target_count = 2 + (_MODEL_IMAGE_COUNT if name == "cars" else 0)
    if not min_target_count <= target_count < candidate_count:
        raise InputError(
            f"{data_directory}: the {name} task has {target_count} targets among {candidate_count} "
            f"candidates; it needs at least {min_target_count} targets and one non-target"
        )


def load_coil_objects(data_directory: Path) -> list[labels.AnnotatedImage]:
    """Return the image of each COIL-100 object at pose 0."""
    directory = data_directory / "coil-100"
    objects = [item for item in labels.load_annotations(directory) if item.fields.get("pose") == 0]
    if len(objects) < _MIN_COIL_OBJECTS:
        raise InputError(
            f"{directory}: {len(objects)} images have `pose` 0; the minimum is {_MIN_COIL_OBJECTS}"
        )
    return objects


def _load_berkeley_task(directory: Path, label: str) -> tuple[Array, Array]:
    """Return the features and target mask of the segments in the first image that contains `label`."""
    item = next((item for item in labels.load_annotations(directory) if label in item.labels), None)
    if item is None:
        raise InputError(f"{directory}: no image has the label {label!r}")
    try:
        map_path = directory / item.fields["segments"]
        segment_ids = [fields["segment_id"] for fields in item.box_fields]
    except KeyError as error:
        raise InputError(f"{directory}: the annotations of {item.path.name} lack the field {error}") from None
    with PIL.Image.open(map_path) as file:  # `images.read` would convert the segment ids to grey levels
        segment_map = np.asarray(file)
    image = images.read(item.path)
    if segment_map.shape != image.shape[:2] or not np.isin(segment_ids, segment_map).all():
        raise InputError(
            f"{map_path}: the segment map must have the shape of {item.path.name}, {image.shape[:2]}, "
            "and contain every `segment_id`"
        )
    features = [chromaticity_histogram(image, segment_map == segment_id) for segment_id in segment_ids]
    return np.array(features), np.array(item.labels) == label


def _run_search(search: VSLE, is_target: Array, first_index: int | None = None) -> list[int]:
    """Return the 1-based number of each query that finds a target."""
    query_numbers = []
    for query_number, (_, is_hit) in enumerate(search.run(is_target.__getitem__, first_index), 1):
        if is_hit:
            query_numbers.append(query_number)
        if len(query_numbers) == is_target.sum():
            break
    return query_numbers


def _summarize_runs(runs: Iterable[list[int]]) -> dict[str, list[float]]:
    """Return the minimum, mean and maximum over `runs` of the queries to the k-th target, for each k."""
    query_numbers = np.array(list(runs))
    return {
        "best": query_numbers.min(0).tolist(),
        "mean": query_numbers.mean(0).tolist(),
        "worst": query_numbers.max(0).tolist(),
    }


def _compute_random_baseline(is_target: Array) -> list[float]:
    """Return the expected number of queries to the k-th target in a random order, for each k."""
    target_count = int(is_target.sum())
    return [k * (len(is_target) + 1) / (target_count + 1) for k in range(1, target_count + 1)]


def _evaluate_task(name: str, features: Array, is_target: Array) -> dict[str, Any]:
    median_distance = compute_median_distance(features)
    vsle_queries = _summarize_runs(
        _run_search(VSLE(features, scale=median_distance), is_target, first_index)
        for first_index in range(len(is_target))
    )
    covariance = estimate_covariance([(features / median_distance, is_target)])
    non_target_distances = compute_nearest_distances(features[is_target], features[~is_target])
    return {
        **asdict(difficulty(features, is_target)),
        "vsle_worst": vsle_queries["worst"][0],
        "vsle_mean": vsle_queries["mean"][0],
        "between_targets": float(pdist(features[is_target]).mean() / median_distance),
        "to_others": float(non_target_distances.max() / median_distance),
        "queries": {"vsle": vsle_queries, "random": _compute_random_baseline(is_target)},
        "covariance": {key: np.asarray(value).tolist() for key, value in asdict(covariance).items()},
        "published": published.TABLE_1[name],
        "published_in_words": published.TABLE_2[name],
    }


def _evaluate_model_images(features: Array, is_target: Array, rng: np.random.Generator) -> dict[str, Any]:
    """Hold out `_MODEL_IMAGE_COUNT` targets, and search for the rest with and without them as models.

    Every combination is used, or an evenly spaced sample of at most `_MAX_MODEL_COMBINATIONS`.
    """
    runs_with_models, runs_without_models = [], []
    model_combinations = list(combinations(np.flatnonzero(is_target), _MODEL_IMAGE_COUNT))
    stride = math.ceil(len(model_combinations) / _MAX_MODEL_COMBINATIONS)
    for model_indices in map(list, model_combinations[::stride]):
        remaining_features = np.delete(features, model_indices, axis=0)
        is_remaining_target = np.delete(is_target, model_indices)
        search = VSLE(remaining_features, models=features[model_indices])
        runs_with_models.append(_run_search(search, is_remaining_target))
        for first_index in rng.choice(len(remaining_features), _BASELINE_RUNS_PER_COMBINATION, replace=False):
            runs_without_models.append(
                _run_search(VSLE(remaining_features), is_remaining_target, first_index)
            )
    return {
        "choices": len(runs_with_models),
        "with": _summarize_runs(runs_with_models),
        "without": _summarize_runs(runs_without_models),
        "random": _compute_random_baseline(is_remaining_target),
    }
