"""Measures the patrol over hours of the generated harbour. Prints one line of JSON per scene.

calm:      boats that moor, drift or cross at 3 to 12 knots.
disturbed: the same with swaying boats, glints, changing light and 20% misses.
clutter:   waves, swaying trees and changing light, with no target.
"""

import asyncio
import json
from functools import partial
from typing import Any

import typer

from activesearch.clock import VirtualClock
from activesearch.geometry import Rig
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.in_process import InProcessClient
from activesearch.scheduling.settings import PatrolSettings
from activesearch_sim.baselines.guard_tours import build_pyramid_tour
from activesearch_sim.evaluation.patrol_metrics import PatrolScorer, simulate_tour
from activesearch_sim.evaluation.patrol_run import PatrolRun, record_patrol
from activesearch_sim.ideal_camera import AIM_ERRORS, IdealCamera, build_rig
from activesearch_sim.oracle import MIN_PX, GroundTruthOracle
from activesearch_sim.scenes.ground_truth import get_visible_targets
from activesearch_sim.scenes.harbour import BoatTracks, Harbour, generate_crossing_traffic, generate_traffic

SCENE_NAMES = "calm", "disturbed", "clutter"
MAX_ZOOM = 25
DISTURBED_MISS_PROBABILITY = 0.2
MATCH_TOLERANCE_DEG = 3 * AIM_ERRORS["typical"]
"""The smallest boats are about as long as the aim error, so events are matched with this much slack."""


def build_harbour_rig(scene: Harbour) -> Rig:
    return build_rig(scene, max_zoom=MAX_ZOOM, aim_error=AIM_ERRORS["typical"])


async def run_patrol(scene: Harbour, duration_s: float, miss_probability: float, seed: int) -> PatrolRun:
    camera = IdealCamera(scene, build_harbour_rig(scene), VirtualClock(), seed)
    tracks = BoatTracks(scene)
    oracle = GroundTruthOracle(
        partial(get_visible_targets, tracks), [tracks.label], camera, miss=miss_probability, seed=seed
    )
    settings = SearchSettings(max_seconds=duration_s)
    search_loop = SearchLoop(camera, InProcessClient(oracle), settings, patrol=PatrolSettings())
    return await record_patrol(search_loop, camera, duration_s)


def measure_traffic(duration_s: float, with_disturbances: bool, seed: int) -> dict[str, Any]:
    """Compare the patrol with a pyramid tour that has exact aim and no misses.

    `degrees_per_target` divides by the announced targets for the patrol, and the captured ones for the tour.
    """
    objects = generate_traffic(duration_s, seed=seed) + generate_crossing_traffic(duration_s, seed=seed)
    scene = Harbour(objects, with_disturbances, seed)
    rig = build_harbour_rig(scene)
    scorer = PatrolScorer(BoatTracks(scene), rig, MIN_PX, duration_s, MATCH_TOLERANCE_DEG)
    target_count = len(scorer.intervals)
    if not target_count:
        return {"targets": 0}
    run = asyncio.run(
        run_patrol(scene, duration_s, DISTURBED_MISS_PROBABILITY if with_disturbances else 0, seed)
    )
    tour = simulate_tour(rig, build_pyramid_tour(rig.lens).views, duration_s)
    patrol_metrics = scorer.score_captures(run.looks)._asdict() | scorer.score_events(run.events)._asdict()
    tour_metrics = scorer.score_captures(tour.looks)._asdict()
    patrol_metrics["degrees_per_target"] = run.travel_deg / max(patrol_metrics["announced"] * target_count, 1)
    tour_metrics["degrees_per_target"] = tour.travel_deg / max(tour_metrics["captured"] * target_count, 1)
    return {
        "targets": target_count,
        "travel_ratio": round(patrol_metrics["degrees_per_target"] / tour_metrics["degrees_per_target"], 3),
        "patrol": {name: round(value, 3) for name, value in patrol_metrics.items()} | run.summarize(),
        "tour": {name: round(value, 3) for name, value in tour_metrics.items()},
    }


def measure_clutter(duration_s: float, warm_up_s: float, seed: int) -> dict[str, Any]:
    """Return the motor and recognizer load after `warm_up_s`, and the totals of the whole run."""
    run = asyncio.run(run_patrol(Harbour([], seed=seed, with_clutter=True), duration_s, 0, seed))
    warm_up_motor_s = max((look.motor_s for look in run.looks if look.time_s < warm_up_s), default=0)
    look_count = sum(look.time_s >= warm_up_s for look in run.looks)
    measured_s = duration_s - warm_up_s
    return {
        "warm_up_s": warm_up_s,
        "motor_fraction": round((run.motor_s - warm_up_motor_s) / measured_s, 3),
        "recognizer_frames_per_5_s": round(5 * look_count / measured_s, 3),
        "whole_run": run.summarize(),
    }


def main(
    hours: float = 24, warm_up_hours: float = 1, seed: int = 0, scenes: str = ",".join(SCENE_NAMES)
) -> None:
    """Run each of the comma-separated `scenes`. The clutter scene's load excludes `warm_up_hours`."""
    names = scenes.split(",")
    if unknown := set(names) - set(SCENE_NAMES):
        raise typer.BadParameter(f"unknown scene {min(unknown)!r}; expected any of {', '.join(SCENE_NAMES)}")
    if "clutter" in names and hours <= warm_up_hours:
        raise typer.BadParameter(f"--hours {hours:g} must exceed --warm-up-hours {warm_up_hours:g}")
    for name in names:
        if name == "clutter":
            metrics = measure_clutter(3600 * hours, 3600 * warm_up_hours, seed)
        else:
            metrics = measure_traffic(3600 * hours, name == "disturbed", seed)
        print(json.dumps({"scene": name, **metrics}), flush=True)


if __name__ == "__main__":
    typer.run(main)
