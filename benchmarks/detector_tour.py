"""Compares the camera time to a target of the search and of the pyramid tour, with the real detector.

The camera is the default of `activesearch-sim`. A task is one category in one still. Its targets are labelled
objects that the detector misses in the wide frame. The detector cannot find them all, so the target count is
the number that one complete tour finds. The search stops at that count, or at the tour's duration, which is
then the time of each missing target. Only true detections count.
"""

import argparse
import asyncio
import json
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

from activesearch import images
from activesearch.clock import VirtualClock
from activesearch.pipeline.outputs import LookResult
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.policy import Policy
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.detector import Detector
from activesearch.recognize.in_process import InProcessClient
from activesearch.tracking.events import TrackEvent
from activesearch_sim.baselines import guard_tours
from activesearch_sim.ideal_camera import IdealCamera, build_rig
from activesearch_sim.labels import AnnotatedImage
from activesearch_sim.scenes.rendering import Still
from benchmarks.detector_common import (
    CATEGORY_BY_LABEL,
    FALSE_POSITIVE,
    JsonObject,
    get_group_name,
    get_target_labels,
    load_stills,
    match_detections,
)


def get_detection_times(
    still: AnnotatedImage, category: str, detections: Iterable[JsonObject]
) -> list[float]:
    """Return the sorted times of the true `detections` of `category`, excluding the wide frame's."""
    in_category = [detection for detection in detections if CATEGORY_BY_LABEL[detection["label"]] == category]
    return sorted(
        detection["time"]
        for detection, match in zip(in_category, match_detections(still, in_category), strict=True)
        if match not in (None, FALSE_POSITIVE) and detection["time"] > 0
    )


def has_target_count(
    still: AnnotatedImage, category: str, count: int, detections: Iterable[JsonObject]
) -> bool:
    return len(get_detection_times(still, category, detections)) >= count


async def run_search(
    scene: Still,
    detector: Detector,
    settings: SearchSettings,
    policy: Policy | None = None,
    should_stop: Callable[[Iterable[JsonObject]], bool] = lambda detections: False,
) -> tuple[list[JsonObject], float]:
    """Return one detection per track, with the time of its first event, and the time of the last look."""
    camera = IdealCamera(scene, build_rig(scene, max_zoom=None), VirtualClock())
    search_loop = SearchLoop(camera, InProcessClient(detector), settings, policy=policy)
    detections_by_id, start_time, elapsed_s = {}, None, 0.0
    async with aclosing(search_loop.run_steps()) as steps:
        async for step in steps:
            if isinstance(step, LookResult):
                if should_stop(detections_by_id.values()):
                    break
                start_time = step.frame.time if start_time is None else start_time
                elapsed_s = step.frame.time - start_time
            elif isinstance(step, TrackEvent):
                box = scene.locate_box(camera.rig.lens, step.pose, step.box)
                detection = detections_by_id.setdefault(step.object_id, {"time": elapsed_s})
                detection.update({"label": step.label, "score": step.score, "box": box})
    return list(detections_by_id.values()), elapsed_s


async def run_tasks(still: AnnotatedImage, detector: Detector, features: str) -> AsyncIterator[JsonObject]:
    """Yield the detection times of the tour and of the search, for each category that the tour finds."""
    scene = Still(images.read(still.path))
    tour = guard_tours.build_pyramid_tour(build_rig(scene, max_zoom=None).lens)
    tour_settings = SearchSettings(targets=get_target_labels(still), max_looks=len(tour.views))
    tour_detections, tour_duration_s = await run_search(scene, detector, tour_settings, tour)
    for category in still.categories:
        if not (tour_times := get_detection_times(still, category, tour_detections)):
            continue
        targets = [label for label in CATEGORY_BY_LABEL if CATEGORY_BY_LABEL[label] == category]
        settings = SearchSettings(targets=targets, features=features, max_seconds=tour_duration_s)
        should_stop = partial(has_target_count, still, category, len(tour_times))
        detections, _ = await run_search(scene, detector, settings, should_stop=should_stop)
        search_times = get_detection_times(still, category, detections)[: len(tour_times)]
        missing_count = len(tour_times) - len(search_times)
        yield {
            "group": get_group_name(still),
            "image": still.path.name,
            "category": category,
            "tour": tour_times,
            "search": search_times + [tour_duration_s] * missing_count,
            "missing": missing_count,
        }


def compute_median_speedup(result: JsonObject) -> float:
    """Return the ratio of the tour's time to the search's, to half of the targets."""
    index = math.ceil(len(result["tour"]) / 2) - 1
    return result["tour"][index] / result["search"][index]


def print_table(all_results: list[JsonObject]) -> None:
    results_by_group = defaultdict(list)
    for result in sorted(all_results, key=lambda result: result["group"]):
        results_by_group[result["group"]].append(result)
    print("| Stills | Tasks | Targets | Missing | Tour | Search | Speed-up | To half of them |")
    print("|---" * 8 + "|")
    for name, results in (results_by_group | {"all": all_results}).items():
        tour_s = geometric_mean(fmean(result["tour"]) for result in results)
        search_s = geometric_mean(fmean(result["search"]) for result in results)
        median_speedup = geometric_mean(map(compute_median_speedup, results))
        target_count = sum(len(result["tour"]) for result in results)
        missing_count = sum(result["missing"] for result in results)
        print(
            f"| {name} | {len(results)} | {target_count} | {missing_count} | {tour_s:.1f} s "
            f"| {search_s:.1f} s | {tour_s / search_s:.1f}× | {median_speedup:.1f}× |"
        )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="+", type=Path, help="directories of stills with COCO labels")
    parser.add_argument("--sample", type=int, help="the number of stills to use")
    parser.add_argument("--features", default="learnt")
    parser.add_argument("--cache", type=Path, help="a file of results, from which a run can be resumed")
    options = parser.parse_args()
    cache = json.loads(options.cache.read_text()) if options.cache and options.cache.exists() else {}
    detector, stills = Detector(), load_stills(options.datasets, options.sample)
    for still in stills:
        if still.path.name not in cache:
            cache[still.path.name] = [result async for result in run_tasks(still, detector, options.features)]
            if options.cache:
                options.cache.write_text(json.dumps(cache))
    print_table([result for still in stills for result in cache[still.path.name]])


if __name__ == "__main__":
    asyncio.run(main())
