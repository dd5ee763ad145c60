"""Compares `activesearch-sim` with SAHI, using the same detector, runtime, threshold and tile size.

SAHI covers each still with tiles the size of the simulated sensor. The search gets a fixed fraction of SAHI's
detector calls, including its wide frame, and no ground truth. The search's times are of entire processes, one
per image size; SAHI's exclude its startup. SAHI needs a separate environment:

    python3 -m venv ENV && ENV/bin/pip install sahi openvino pydantic platformdirs

Other arguments are passed to activesearch-sim.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from activesearch import images
from activesearch.geometry import Pose
from activesearch.recognize.detector import Detector
from activesearch.recognize.protocol import Look
from activesearch_sim.labels import AnnotatedImage
from benchmarks.detector_common import (
    FALSE_POSITIVE,
    JsonObject,
    get_group_name,
    get_target_labels,
    load_stills,
    match_detections,
)

SCORE_THRESHOLD = 0.5


def run_for_json_lines(*command: object) -> list[JsonObject]:
    lines = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return list(map(json.loads, lines))


def run_timed(run_method: Callable[..., list[JsonObject]], *arguments: object) -> list[JsonObject]:
    """Return the results of `run_method`, each with an equal part of the total `wall_s` and `cpu_s`."""
    cpu_start, wall_start = sum(os.times()[:4]), time.perf_counter()
    results = run_method(*arguments)
    totals = {"wall_s": time.perf_counter() - wall_start, "cpu_s": sum(os.times()[:4]) - cpu_start}
    return [result | {name: total / len(results) for name, total in totals.items()} for result in results]


def run_sahi(
    stills: list[AnnotatedImage], tile_px: int, python: str, cache_path: Path | None
) -> list[JsonObject]:
    """Return SAHI's result for each of `stills`, running it only on those that `cache_path` lacks."""
    cached_lines = cache_path.read_text().splitlines() if cache_path and cache_path.exists() else []
    results_by_name = {result["image"]: result for result in map(json.loads, cached_lines)}
    if missing_paths := [still.path for still in stills if still.path.name not in results_by_name]:
        script, target_labels = (
            Path(__file__).with_name("sahi_peer.py"),
            ",".join(get_target_labels(stills[0])),
        )
        results = run_for_json_lines(python, script, tile_px, SCORE_THRESHOLD, target_labels, *missing_paths)
        results_by_name |= {result["image"]: result for result in results}
        if cache_path:
            cache_path.write_text("".join(f"{json.dumps(result)}\n" for result in results_by_name.values()))
    return [results_by_name[still.path.name] for still in stills]


def run_search(
    stills: list[AnnotatedImage], tile_px: int, call_count: int, extra_arguments: list[str]
) -> list[JsonObject]:
    results = run_for_json_lines(
        Path(sys.executable).with_name("activesearch-sim"),
        *(still.path for still in stills),
        *(f"--target={label}" for label in get_target_labels(stills[0])),
        *("--recognizer=detector", "--option=runtime=openvino", f"--threshold={SCORE_THRESHOLD}"),
        *(f"--sensor-width={tile_px}", f"--max-looks={call_count - 1}", "--no-tour", "--no-report", "--json"),
        *extra_arguments,
    )
    return [result | {"calls": result["looks"] + 1} for result in results]


def run_wide_frame_only(stills: list[AnnotatedImage], tile_px: int) -> list[JsonObject]:
    detector, results = Detector(runtime="openvino"), []
    for still in stills:
        hits = detector.recognize(Look(0, images.shrink(images.read(still.path), tile_px), Pose(), 60))
        detections = [
            {
                "label": hit.label,
                "score": hit.score,
                "box": [value * still.width / tile_px for value in hit.box],
            }
            for hit in hits
            if hit.score >= SCORE_THRESHOLD
        ]
        results.append({"detections": detections, "calls": 1})
    return results


def score_result(still: AnnotatedImage, result: JsonObject, sahi_result: JsonObject) -> dict[str, float]:
    """Return the true and false detections of `result`, those that SAHI also has, and its costs."""

    def match_targets(detections: list[JsonObject]) -> list[int | None]:
        target_labels = get_target_labels(still)
        return match_detections(still, [record for record in detections if record["label"] in target_labels])

    matches = match_targets(result["detections"])
    matched_indices = set(matches) - {None, FALSE_POSITIVE}
    return {
        "true": len(matched_indices),
        "false": matches.count(FALSE_POSITIVE),
        "common": len(matched_indices & set(match_targets(sahi_result["detections"]))),
        **{name: result[name] for name in ("calls", "wall_s", "cpu_s")},
    }


def print_table(totals_by_group: Mapping[str, Mapping[str, Counter[str]]]) -> None:
    print("| Stills | Method | True | Of SAHI's count | Of SAHI's objects | Precision | Calls | Wall | CPU |")
    print("|---" * 9 + "|")
    for group_name in sorted(totals_by_group, key=lambda name: (name == "all", name)):
        sahi_count = max(totals_by_group[group_name]["SAHI"]["true"], 1)
        for method, totals in totals_by_group[group_name].items():
            precision = totals["true"] / max(totals["true"] + totals["false"], 1)
            print(
                f"| {group_name} | {method} | {totals['true']} | {totals['true'] / sahi_count:.0%} "
                f"| {totals['common'] / sahi_count:.0%} | {precision:.2f} | {totals['calls']} "
                f"| {totals['wall_s']:.0f} s | {totals['cpu_s']:.0f} s |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="+", type=Path, help="directories of stills with COCO labels")
    parser.add_argument("--sahi", required=True, help="the Python of SAHI's environment")
    parser.add_argument("--tile", type=int, default=640, help="the width of a tile, and of the sensor")
    parser.add_argument("--divisor", type=float, nargs="*", default=[4], help="SAHI's calls per search call")
    parser.add_argument("--sample", type=int, help="the number of stills to use")
    parser.add_argument("--cache", type=Path, help="a file that caches SAHI's results at this tile size")
    options, extra_arguments = parser.parse_known_args()
    stills_by_group, totals_by_group = defaultdict(list), defaultdict(lambda: defaultdict(Counter))
    for still in load_stills(options.datasets, options.sample):
        stills_by_group[get_group_name(still)].append(still)
    for group_name, stills in stills_by_group.items():
        sahi_results = run_sahi(stills, options.tile, options.sahi, options.cache)
        results_by_method = {
            "SAHI": sahi_results,
            "wide frame alone": run_timed(run_wide_frame_only, stills, options.tile),
        }
        for divisor in options.divisor:
            call_count = int(sahi_results[0]["calls"] / divisor)
            results = run_timed(run_search, stills, options.tile, call_count, extra_arguments)
            results_by_method[f"search, 1/{divisor:g} of the calls"] = results
        for method, results in results_by_method.items():
            for still, result, sahi_result in zip(stills, results, sahi_results, strict=True):
                scores = score_result(still, result, sahi_result)
                totals_by_group[group_name][method].update(scores)
                totals_by_group["all"][method].update(scores)
    print_table(totals_by_group)


if __name__ == "__main__":
    main()
