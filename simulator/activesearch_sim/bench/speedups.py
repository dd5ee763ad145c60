"""Speed-ups over the guard tours, as geometric means over tasks, and recall over time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from activesearch.geometry import Array
from activesearch_sim.bench.runner import TaskResult
from activesearch_sim.bench.tasks import TaskScore

TOUR_NAMES = "pyramid", "raster"
CURVE_TIMES_S = (2, 3, 5, 10, 20, 30, 60, 120, 240)
_BOOTSTRAP_SAMPLE_COUNT = 2000


def _stack_scores(scores: Sequence[TaskScore]) -> dict[str, Array]:
    mean_s, t90_s, recall = np.array(scores).T
    return {"mean": mean_s, "t90": t90_s, "recall": recall}


def summarize_results(results: Sequence[TaskResult]) -> dict[str, Any]:
    """Return the speed-ups, each with a 95% interval from a bootstrap over whole images."""
    search_scores = _stack_scores([result.score for result in results])
    tour_scores = {
        name: _stack_scores([TaskScore.from_times(result.tour_times[name]) for result in results])
        for name in TOUR_NAMES
    }
    _, image_indices = np.unique(
        [str(result.item.annotations.path) for result in results], return_inverse=True
    )
    image_count = image_indices.max() + 1
    image_multiplicities = np.random.default_rng(0).multinomial(
        image_count, np.full(image_count, 1 / image_count), _BOOTSTRAP_SAMPLE_COUNT
    )
    resampled_task_counts = image_multiplicities @ np.bincount(image_indices)

    metrics: dict[str, Any] = {
        "tasks": len(results),
        "found": round(float(search_scores["recall"].mean()), 4),
    }
    intervals = {}
    for tour_name in TOUR_NAMES:
        for statistic in ("mean", "t90"):
            key = f"{statistic}_vs_{tour_name}"
            log_ratios = np.log(tour_scores[tour_name][statistic] / search_scores[statistic])
            resampled_means = (
                image_multiplicities @ np.bincount(image_indices, log_ratios) / resampled_task_counts
            )
            metrics[key] = round(float(np.exp(log_ratios.mean())), 2)
            intervals[key] = np.exp(np.percentile(resampled_means, [2.5, 97.5])).round(2).tolist()
    is_slower = search_scores["mean"] > tour_scores["raster"]["mean"] + 1e-9
    return metrics | {"slower_than_raster": round(float(is_slower.mean()), 3), "intervals": intervals}


def group_by_dataset(results: Sequence[TaskResult]) -> dict[str, list[TaskResult]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.item.dataset].append(result)
    return groups


def summarize_by_dataset(results: Sequence[TaskResult]) -> dict[str, dict[str, Any]]:
    return {name: summarize_results(group) for name, group in group_by_dataset(results).items()}


def compute_recall_curves(
    results: Sequence[TaskResult], times_s: Sequence[float] | Array = CURVE_TIMES_S
) -> dict[str, list[float]]:
    """Return the mean fraction of a task's targets detected by each of `times_s`, per policy."""
    detection_times = {"search": [result.detection_times_s for result in results]}
    detection_times |= {name: [result.tour_times[name] for result in results] for name in TOUR_NAMES}
    curves = {"seconds": list(map(float, times_s))}
    for name, times_by_task in detection_times.items():
        recalls = [(task_times.reshape(-1, 1) <= times_s).mean(axis=0) for task_times in times_by_task]
        curves[name] = np.mean(recalls, axis=0).round(3).tolist()
    return curves
