import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activesearch.camera.protocol import Frame
from activesearch.geometry import AngularBox, Lens, Pose, Rig, wrap_angle
from activesearch.recognize.protocol import Hit
from activesearch.tracking.existence import MIN_ABSENCE_S, MIN_MISS_COUNT
from activesearch.tracking.tracker import Tracker, TrackerSettings
from activesearch_sim.ideal_camera import TIMINGS
from tests.pipeline.synthetic_scene import SyntheticScene

LENS = Lens(320, 180, 60, 20)
BLANK_IMAGE = np.full((180, 320, 3), 90, np.uint8)
CAR = AngularBox(179.8, -20, 1.6, 0.8)
CAR_POSE = Pose(179.8, -20, 8)
LANE_POSE = Pose(180, 0, 2)
QUICK = settings(max_examples=20, deadline=None, derandomize=True)


class TrackerHarness:
    """Gives a `Tracker` a frame every `interval_s`, and records its `events`. It monitors up to tilt 5°."""

    def __init__(self, interval_s=2.0, capacity=math.inf, aim_error=0.0, id_prefix=""):
        tracker_settings = TrackerSettings(
            {"car": 0.5, "van": 0.5}, (20, 400), lambda pans, tilts: tilts <= 5, capacity, id_prefix
        )
        self.tracker = Tracker(Rig(LENS, TIMINGS["fast"], aim_error=aim_error), tracker_settings)
        self.interval_s, self.pose_error_bound, self.time, self.events = interval_s, 2 * aim_error, 0.0, []

    def apply_hits(self, pose, hits, image=BLANK_IMAGE, mask=None):
        """Return the kinds of the events that the frame raises."""
        frame = Frame(image, pose, self.time, self.pose_error_bound)
        events = self.tracker.apply_detections(round(1000 * self.time), frame, hits, self.time, mask)[1]
        events += self.tracker.delete_departed(self.time)
        self.events += events
        self.time += self.interval_s
        return [event.kind for event in events]

    def observe_boxes(self, pose, *boxes, label="car", score=0.9, text=None, pose_error=(0, 0), **frame):
        """Apply a hit for each angular box, clipped to the frame as a detector clips it."""
        true_pose, hits = Pose(pose.pan + pose_error[0], pose.tilt + pose_error[1], pose.zoom), []
        for box in boxes:
            x, y, width, height = LENS.to_pixel_box(true_pose, box)
            left, right = np.clip([x, x + width], 0, LENS.width)
            top, bottom = np.clip([y, y + height], 0, LENS.height)
            hits.append(Hit(label, score, (left, top, right - left, bottom - top), text))
        return self.apply_hits(pose, hits, **frame)

    def observe_repeatedly(self, frame_count, pose, *boxes, **options):
        return [kind for _ in range(frame_count) for kind in self.observe_boxes(pose, *boxes, **options)]

    def observe_lane(self, end_time, *trajectories):
        """Observe the box `trajectory(time)` of each of `trajectories` from `LANE_POSE` until `end_time`."""
        while self.time < end_time:
            self.observe_boxes(LANE_POSE, *(trajectory(self.time) for trajectory in trajectories))

    def get_ids(self, kind):
        return [event.object_id for event in self.events if event.kind == kind]

    def get_last_event(self, object_id):
        return [event for event in self.events if event.object_id == object_id][-1]


def create_trajectory(start_pan, pan_speed, tilt=0.0):
    return lambda time: AngularBox(wrap_angle(start_pan + pan_speed * time), tilt, 2.4, 1.2)


@QUICK
@given(st.floats(-2, 2), st.floats(-1, 1), st.floats(4, 9))
def test_overlapping_frames_across_the_pan_seam_give_one_track(pan_offset, tilt_offset, zoom):
    harness = TrackerHarness()
    assert harness.observe_boxes(CAR_POSE, CAR) == ["new"]
    assert "new" not in harness.observe_boxes(Pose(-180 + pan_offset, -20 + tilt_offset, zoom), CAR)


@QUICK
@given(st.floats(0.1, 0.9), st.floats(0, 0.3), st.sampled_from([0, 1]), st.sampled_from([-1, 1]))
def test_truncated_boxes_from_adjacent_frames_are_joined(fraction, overlap, axis, sign):
    box, harness, fov = AngularBox(0, 0, 1.6, 1.2), TrackerHarness(), LENS.get_fov(8)[axis]
    border = (fraction - 0.5) * box[2 + axis]
    kinds = []
    for centre in border - fov / 2, border + fov / 2 - overlap * fraction:
        kinds += harness.observe_boxes(Pose(*np.roll([sign * centre, 0], axis), 8), box)
    assert kinds == ["new", "update"]
    assert harness.events[-1].angular_box == pytest.approx(box, abs=0.05)


@pytest.mark.parametrize("fraction", [0.5, 0.8])
def test_first_whole_detection_replaces_the_truncated_crop_of_a_joined_box(fraction):
    box, harness, fov = AngularBox(0, 0, 2.4, 1.2), TrackerHarness(), LENS.get_fov(8)[0]
    border = (fraction - 0.5) * box.width
    for pan in border - fov / 2, border + fov / 2:
        harness.observe_boxes(Pose(pan, 0, 8), box)
    assert harness.observe_boxes(Pose(0, 0, 8), box) == ["update"]
    assert harness.events[-1].box == pytest.approx(LENS.to_pixel_box(Pose(0, 0, 8), box))
    assert harness.observe_boxes(Pose(0, 0, 8), box) == []


def test_truncated_detection_of_a_track_raises_no_event_but_its_neighbour_is_new():
    harness, box = TrackerHarness(), AngularBox(0, 0, 1.6, 1)
    harness.observe_boxes(Pose(0, 0, 8), box)
    adjacent_pose = Pose(0.6 + LENS.get_fov(8)[0] / 2, 0, 8)
    assert harness.observe_boxes(adjacent_pose, box) == []
    assert harness.observe_boxes(adjacent_pose, box, box._replace(pan=1.7)) == ["new"]


def test_row_of_identical_objects_keeps_its_ids_under_aim_error():
    harness, random = TrackerHarness(aim_error=0.2), np.random.default_rng(0)
    boxes = [AngularBox(0.7 * index, 0, 0.6, 0.6) for index in range(-2, 3)]
    for pose_error in random.normal(0, 0.2, (100, 2)):
        harness.observe_boxes(Pose(0, 0, 8), *boxes, pose_error=pose_error)
    assert (len(harness.get_ids("new")), harness.get_ids("gone")) == (5, [])


def test_changed_label_keeps_the_track_but_changed_text_starts_another():
    harness = TrackerHarness()
    assert harness.observe_boxes(CAR_POSE, CAR) == ["new"]
    assert harness.observe_boxes(CAR_POSE, CAR, label="van") == []
    assert harness.observe_boxes(CAR_POSE, CAR, text="A") == ["update"]
    assert harness.observe_boxes(CAR_POSE, CAR, text="B") == ["new"]


@pytest.mark.parametrize(
    ("van_box", "expected_labels"), [((101, 60, 60, 40), ["van"]), ((112, 60, 60, 40), ["car", "van"])]
)
def test_two_labels_on_one_box_are_one_track_whichever_scores_higher(van_box, expected_labels):
    harness = TrackerHarness()
    for car_score, van_score in (0.6, 0.9), (0.9, 0.6):
        hits = [Hit("car", car_score, (100, 60, 60, 40)), Hit("van", van_score, van_box)]
        harness.apply_hits(CAR_POSE, hits)
    assert [event.label for event in harness.events if event.kind == "new"] == expected_labels


def test_better_detection_updates_the_crop_and_weak_ones_keep_the_track():
    harness = TrackerHarness()
    harness.observe_boxes(CAR_POSE._replace(zoom=3), CAR, score=0.6)
    assert harness.observe_boxes(CAR_POSE, CAR) == ["update"]
    assert harness.events[1].crop.shape[1] > 2 * harness.events[0].crop.shape[1]
    assert harness.observe_repeatedly(20, CAR_POSE, CAR, score=0.3) == []


@pytest.mark.parametrize(
    ("pose", "mask", "expected_kinds"),
    [
        (CAR_POSE, None, ["gone"]),
        (CAR_POSE._replace(zoom=1.5), None, []),
        (CAR_POSE._replace(pan=175.6), None, []),
        (CAR_POSE, np.ones((180, 320), bool), []),
    ],
    ids=["visible", "too small", "at the border", "masked"],
)
def test_gone_requires_frames_that_should_have_detected_the_object(pose, mask, expected_kinds):
    harness = TrackerHarness()
    harness.observe_repeatedly(2, CAR_POSE, CAR)
    assert harness.observe_repeatedly(20, pose, mask=mask) == expected_kinds


@pytest.mark.parametrize("interval_s", [0.2, 2.0, 60.0])
def test_gone_follows_the_minimum_absence_and_miss_count(interval_s):
    harness = TrackerHarness(interval_s)
    harness.observe_repeatedly(5, CAR_POSE, CAR)
    last_detection_time, expected_s = 4 * interval_s, max(MIN_ABSENCE_S, MIN_MISS_COUNT * interval_s)
    assert harness.observe_repeatedly(round(expected_s / interval_s) + 2, CAR_POSE) == ["gone"]
    assert harness.events[-1].time - last_detection_time >= expected_s - 1e-6


def test_undetected_object_stays_while_its_crop_matches_the_frame():
    harness, pose = TrackerHarness(), Pose(0, 0, 8)
    occupied_image = SyntheticScene(lambda time: [(0, 0, 1.5)]).render(LENS, pose)
    harness.observe_boxes(pose, AngularBox(0, 0, 1.5, 1.5), image=occupied_image)
    assert harness.observe_repeatedly(15, pose, image=occupied_image // 2) == []
    assert harness.observe_repeatedly(7, pose, image=SyntheticScene().render(LENS, pose)) == ["gone"]


def test_objects_past_capacity_are_ignored_until_a_track_is_deleted():
    harness = TrackerHarness(capacity=2)
    views = [(Pose(pan, 0, 8), AngularBox(pan, 0, 1, 1)) for pan in (0, 40, 80)]
    assert [kind for view in 5 * views for kind in harness.observe_boxes(*view)] == ["new", "new"]
    assert harness.tracker.is_full
    assert harness.observe_repeatedly(7, views[0][0]) == ["gone"]
    assert not harness.tracker.is_full
    assert harness.observe_boxes(*views[2]) == ["new"]


def test_misses_at_a_zoom_that_proved_unreliable_do_not_count():
    harness, distant_pose = TrackerHarness(), CAR_POSE._replace(zoom=4)
    harness.observe_boxes(distant_pose, CAR)
    harness.observe_boxes(distant_pose)
    harness.observe_boxes(CAR_POSE, CAR)
    assert harness.observe_repeatedly(15, distant_pose) == []
    assert harness.observe_repeatedly(7, CAR_POSE) == ["gone"]


@pytest.mark.parametrize("gap_s", [2, 30, 300, 3600])
@pytest.mark.parametrize("distance_deg", [6, 18])
def test_track_that_moved_once_does_not_take_a_distant_identical_object(gap_s, distance_deg):
    harness = TrackerHarness()
    harness.observe_repeatedly(3, CAR_POSE, CAR)
    moved_box = CAR._replace(pan=179.0)
    harness.observe_repeatedly(5, CAR_POSE, moved_box)
    harness.time += gap_s
    other_pan = moved_box.pan - distance_deg
    assert harness.observe_boxes(CAR_POSE._replace(pan=other_pan), CAR._replace(pan=other_pan)) == ["new"]
    assert harness.tracker.states["position"][:, 0] == pytest.approx([moved_box.pan, other_pan], abs=0.2)


def test_parked_object_keeps_its_track_after_hours_without_a_frame():
    harness = TrackerHarness()
    harness.observe_repeatedly(3, CAR_POSE, CAR)
    harness.time += 8 * 3600
    assert harness.tracker.delete_departed(harness.time) == []
    assert harness.observe_boxes(CAR_POSE, CAR) == []


@pytest.mark.parametrize("is_occluded", [True, False], ids=["occlusion", "no frames"])
def test_objects_that_cross_unseen_keep_their_ids(is_occluded):
    harness = TrackerHarness(0.2)
    trajectories = create_trajectory(171, 2, 0.1), create_trajectory(-171, -2, -0.1)
    harness.observe_lane(3, *trajectories)
    if is_occluded:
        harness.observe_lane(6)
    harness.time = 6.0
    harness.observe_lane(9, *trajectories)
    assert (harness.get_ids("new"), harness.get_ids("gone")) == (["1", "2"], [])
    for object_id, trajectory, pan_speed in zip("12", trajectories, (2, -2), strict=True):
        event = harness.get_last_event(object_id)
        assert event.capture_time > 6
        assert event.angular_box == pytest.approx(trajectory(event.capture_time), abs=0.15)
        assert event.velocity == pytest.approx((pan_speed, 0), abs=0.2)


def test_object_that_leaves_the_monitored_area_is_gone_once_and_promptly():
    harness = TrackerHarness(0.2)
    harness.observe_lane(4, lambda time: AngularBox(180, 2 * time - 3, 2.4, 1.2))
    harness.observe_lane(3.5 + MIN_ABSENCE_S)
    assert harness.get_ids("gone") == []
    harness.observe_lane(5 + MIN_ABSENCE_S)
    assert harness.get_ids("new") == harness.get_ids("gone") == ["1"]


def test_restored_tracks_keep_their_ids_whether_parked_or_moving():
    trajectories = create_trajectory(168, 2), create_trajectory(175, 0, 4)
    first_run, second_run = TrackerHarness(0.2), TrackerHarness(0.2, id_prefix="second-")
    first_run.observe_lane(4, *trajectories)
    second_run.time = 7.0
    second_run.tracker.restore_tracks([*map(first_run.get_last_event, "12")], [0.05, 0.05], second_run.time)
    second_run.observe_lane(12, *trajectories)
    assert {(event.kind, event.object_id) for event in second_run.events} == {("update", "1")}
    assert [track.id for track in second_run.tracker.tracks] == ["1", "2"]


def test_object_that_left_during_a_restart_is_gone_under_its_old_id():
    first_run, second_run = TrackerHarness(), TrackerHarness(id_prefix="second-")
    first_run.observe_boxes(CAR_POSE, CAR)
    second_run.time = 3600.0
    second_run.tracker.restore_tracks(first_run.events, [0.05], second_run.time)
    assert second_run.observe_repeatedly(7, CAR_POSE) == ["gone"]
    assert second_run.get_ids("gone") == ["1"]
