"""Compares the search's computation, on one thread, with a look's camera time and with scikit-learn.

python -m benchmarks.compute
"""

import statistics
import time
import tracemalloc
from collections.abc import Callable

import cv2
import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from threadpoolctl import threadpool_limits

from activesearch.camera.protocol import Frame
from activesearch.geometry import Pose
from activesearch.perceive.classic import Classic
from activesearch.planning.belief_policy import BeliefPolicy, SearchSpec
from activesearch.recognize.protocol import Needs
from activesearch.search.vsle import VSLE
from activesearch.tracking.observations import FrameObservations
from activesearch_sim.ideal_camera import build_rig
from activesearch_sim.scenes.harbour import Harbour

LABEL_COUNT, LENGTH_SCALE, PRIOR = 1000, 9.0, 0.1


def call_timed[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Return the result of `function(*arguments)` and its wall time in seconds."""
    start_time = time.perf_counter()
    return function(*arguments), time.perf_counter() - start_time


def report_look_cost(width: int, max_zoom: float) -> None:
    """Print the time of planning and of feature extraction, as fractions of a look's camera time."""
    scene = Harbour([])
    rig = build_rig(scene, width, max_zoom)
    policy = BeliefPolicy(SearchSpec(rig, [Pose()], Needs(("boat",), 32), ["boat"]), Classic())
    frame = Frame(scene.render(rig.lens, Pose()), Pose(), 0)
    extraction_s = statistics.median(call_timed(Classic().extract_features, frame.image)[1] for _ in range(5))
    policy.process_wide_frame(frame)
    compute_durations, camera_durations = [], []
    for _ in range(100):
        _, update_s = call_timed(policy.apply_observations, FrameObservations(frame))
        plan, planning_s = call_timed(policy.plan_views, frame.pose, [])
        compute_durations.append(update_s + planning_s)
        camera_durations.append(float(rig.compute_look_time(frame.pose, plan.route[0])))
        frame = Frame(frame.image, plan.route[0], 0)
    look_s = statistics.mean(camera_durations)
    print(
        f"{width} px, {max_zoom}×: a look takes {look_s:.2f} s; "
        f"update and planning, {statistics.mean(compute_durations) / look_s:.1%} of that; "
        f"features of a wide frame, {extraction_s / look_s:.0%}"
    )


def report_update_cost(candidate_count: int) -> None:
    """Print the time and memory of a VSLE update after `LABEL_COUNT` labels, against a scikit-learn refit."""
    features = np.random.default_rng(0).normal(size=(candidate_count, 45))
    labels = np.arange(candidate_count) % 50 == 7
    tracemalloc.start()
    search = VSLE(features, PRIOR, scale=LENGTH_SCALE)
    search.update(np.arange(LABEL_COUNT), labels[:LABEL_COUNT])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    def update_vsle(index: int) -> int | None:
        search.update(index, labels[index])
        return search.best()

    def refit_sklearn() -> np.intp:
        regressor = GaussianProcessRegressor(Matern(LENGTH_SCALE, nu=0.5), alpha=1e-6, optimizer=None)
        return regressor.fit(features[:LABEL_COUNT], labels[:LABEL_COUNT] - PRIOR).predict(features).argmax()

    update_s = statistics.median(call_timed(update_vsle, LABEL_COUNT + offset)[1] for offset in range(21))
    refit_s = min(call_timed(refit_sklearn)[1] for _ in range(3))
    print(
        f"{candidate_count} candidates: {1000 * update_s:.1f} ms and {peak_bytes / 1e6:.0f} MB;"
        f" scikit-learn takes {refit_s / update_s:.0f}× as long"
    )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        report_look_cost(640, 10)
        report_look_cost(1920, 25)
        report_update_cost(10_000)
        report_update_cost(100_000)
