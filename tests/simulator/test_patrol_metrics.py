"""The patrol's metrics, on constructed runs and against the independent referees."""

import json
import subprocess
import sys

import numpy as np
import pytest

from activesearch.geometry import AngularBox, Pose
from activesearch_sim.evaluation.event_metrics import score_still_events
from activesearch_sim.evaluation.patrol_metrics import PatrolScorer, simulate_tour
from activesearch_sim.evaluation.patrol_run import PatrolEvent, PatrolLook, PatrolRun
from activesearch_sim.ideal_camera import build_rig
from activesearch_sim.labels import load_annotations
from activesearch_sim.patrol import load_scenario
from activesearch_sim.scenes.rendering import PinholeGeometry
from tests.simulator.sequences import write_sequence


def make_event(scene, time_s, kind, object_id, point, label="person"):
    pan, tilt = map(float, scene.to_directions(*point))
    return PatrolEvent(time_s, kind, str(object_id), label, AngularBox(pan, tilt, 1, 1))


def run_referee(path, *arguments):
    return json.loads(subprocess.check_output([sys.executable, path, *arguments]))


def test_metrics_of_constructed_run(tmp_path):
    scenario = load_scenario(write_sequence(tmp_path / "mot"), None, 60)
    scene = scenario.scene
    scorer = PatrolScorer(scenario.tracks, build_rig(scene), 100, 30)
    standing_centre = 155, 72  # Target 4, which is present from 14 s to 30 s.
    pan, tilt = map(float, scene.to_directions(*standing_centre))
    looks = [PatrolLook(15, Pose(pan, tilt, 2)), PatrolLook(20, Pose(pan, tilt, 9))]
    assert scorer.score_captures(looks) == pytest.approx((1 / 4, (8.2 + 10.2 + 20 + 6) / 4))
    events = [
        make_event(scene, 0, "new", "never gone", (25, 42)),
        make_event(scene, 1, "new", "unscored", (25, 212)),
        make_event(scene, 1, "new", "unmatched", (160, 230)),
        make_event(scene, 2, "new", "correct", (285, 112)),
        make_event(scene, 11, "gone", "correct", (0, 0)),
        make_event(scene, 15, "new", "lost", standing_centre),
        make_event(scene, 20, "gone", "lost", standing_centre),
        make_event(scene, 22, "new", "duplicate", standing_centre),
    ]
    assert scorer.score_events(events) == pytest.approx((3 / 4, 5 / 3, 1 / 2, 1 / 2))


@pytest.mark.parametrize(("name", "min_px"), [("walkers", 224), ("mot17-04", 170), ("eth-entrance", 16)])
def test_video_metrics_match_referee(shared_directory, tmp_path, name, min_px):
    directory = shared_directory / "data/video" / name
    scenario, rng = load_scenario(directory, None, 60), np.random.default_rng(0)
    scene, rig = scenario.scene, build_rig(scenario.scene)
    views = [Pose(*values) for values in rng.uniform([-25, -14, 1], [25, 14, 7], (60, 3)).tolist()]
    run, present_objects = simulate_tour(rig, views, scene.duration_s), set()
    for time_s in np.arange(0, scene.duration_s, 0.1).tolist():
        ids, boxes, _ = scenario.tracks.get_boxes(time_s)
        if len(ids):
            index = rng.integers(len(ids))
            object_id, box = ids[index] // 2, boxes[index]
            kind = rng.choice(["update", "gone"], p=[0.9, 0.1]) if object_id in present_objects else "new"
            present_objects ^= set() if kind == "update" else {object_id}
            run.events.append(
                make_event(scene, time_s, kind, object_id, box[:2] + box[2:] * rng.normal(0.5, 0.3, 2))
            )
    run.write_trace(tmp_path / "trace")
    referee_path = shared_directory / "tools/video_referee.py"
    expected = run_referee(referee_path, directory, tmp_path / "trace", "--min-px", str(min_px))
    actual = PatrolScorer(scenario.tracks, rig, min_px, scene.duration_s).score_run(run)
    assert actual == pytest.approx({key: expected[key] for key in actual}, abs=0.0011)
    assert len(actual) == 9


def test_still_metrics_match_referee(shared_directory, tmp_path):
    labels_path, rng = shared_directory / "data/shore/annotations.json", np.random.default_rng(0)
    annotations = max(load_annotations(labels_path), key=lambda item: item.is_crowd.sum() * len(item.boxes))
    scene, run = PinholeGeometry(annotations.width, annotations.height, 60), PatrolRun(10)
    for object_id, index in enumerate(rng.integers(len(annotations.boxes), size=200)):
        box = annotations.boxes[index]
        for kind in ["new", "update", "gone"][: rng.integers(1, 4)]:
            point = box[:2] + box[2:] * rng.normal(0.5, 0.7, 2)
            run.events.append(make_event(scene, 1, kind, object_id, point, annotations.labels[index]))
    run.write_trace(tmp_path / "trace")
    referee_path = shared_directory / "tools/event_referee.py"
    expected = run_referee(referee_path, labels_path, annotations.path.name, tmp_path / "trace")
    assert score_still_events(run.events, annotations, scene) == expected
    assert all(expected.values())
    assert not any(score_still_events([], annotations, scene).values())
