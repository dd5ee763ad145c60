import runpy

import numpy as np
import pytest

from activesearch.clock import VirtualClock
from activesearch.geometry import Pose
from activesearch.recognize.protocol import Look
from activesearch_sim.ideal_camera import IdealCamera, build_rig
from activesearch_sim.oracle import GroundTruthOracle
from activesearch_sim.scenes.ground_truth import GroundTruth
from activesearch_sim.scenes.rendering import Still

STILL = Still(np.zeros((1080, 1920, 3), np.uint8))
RIG = build_rig(STILL)
BLANK_IMAGE = np.zeros((360, 640, 3), np.uint8)


def make_look(pose, look_id=0):
    return Look(look_id, BLANK_IMAGE, pose, RIG.lens.get_fov(pose.zoom)[0])


async def test_oracle_and_timing_match_referee(shared_directory):
    referee = runpy.run_path(shared_directory / "tools/referee.py")
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 5, 5], [1850, 1000, 70, 70], (300, 4))
    poses = rng.uniform([-30, -17, 1], [30, 17, 10], (150, 3))
    names = [str(n) for n in range(len(boxes))]
    oracle, camera = (
        GroundTruthOracle(GroundTruth(STILL, boxes, names), names),
        IdealCamera(STILL, RIG, VirtualClock()),
    )
    reported = [[int(hit.label) for hit in oracle.recognize(make_look(Pose(*pose)))] for pose in poses]
    assert reported == [np.flatnonzero(row).tolist() for row in referee["sees"](boxes, (1920, 1080), poses)]
    assert sum(map(len, reported)) > 300
    assert [(await camera.capture_frame(Pose(*pose))).time for pose in poses] == pytest.approx(
        referee["clock"](poses)
    )


async def test_oracle_uses_true_pose():
    camera = IdealCamera(STILL, build_rig(STILL, aim_error=0.5), VirtualClock())
    oracle = GroundTruthOracle(
        GroundTruth(STILL, np.array([[940, 520, 40, 40.0]]), ["boat"]), ["boat"], camera
    )
    frame = await camera.capture_frame(Pose(0, 0, 5))
    (hit,) = oracle.recognize(make_look(frame.pose))
    assert STILL.locate_box(RIG.lens, camera.get_capture_truth(frame).pose, hit.box) == pytest.approx(
        (940, 520, 40, 40), abs=0.1
    )
    assert STILL.locate_box(RIG.lens, frame.pose, hit.box) != pytest.approx((940, 520, 40, 40), abs=1)


@pytest.mark.parametrize(
    ("noise_options", "expected_hit_count"), [({"miss": 0.2}, 0.8), ({"false_alarm": 0.1}, 1.1)]
)
def test_miss_and_false_alarm_rates(noise_options, expected_hit_count):
    oracle = GroundTruthOracle(
        GroundTruth(STILL, np.array([[940, 520, 40, 40.0]]), ["boat"]), ["boat"], **noise_options
    )
    counts = [len(oracle.recognize(make_look(Pose(0, 0, 5), look_id))) for look_id in range(1000)]
    assert np.mean(counts) == pytest.approx(expected_hit_count, abs=0.03)


def test_jitter_is_proportional_to_box_size():
    ground_truth = GroundTruth(STILL, np.array([[945, 510, 30, 60.0]]), ["boat"])
    oracle = GroundTruthOracle(ground_truth, ["boat"], jitter=0.04)
    boxes = np.array([oracle.recognize(make_look(Pose(0, 0, 3), look_id))[0].box for look_id in range(500)])
    centres_and_sizes = np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]])
    assert centres_and_sizes.mean(axis=0) == pytest.approx([320, 180, 30, 60], abs=0.4)
    assert centres_and_sizes.std(axis=0) == pytest.approx([1.2, 2.4, 1.2, 2.4], rel=0.15)
