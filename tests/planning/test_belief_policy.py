"""`BeliefPolicy` on an image of red and blue discs."""

import cv2
import numpy as np
import pytest

from activesearch.camera.protocol import Frame
from activesearch.geometry import AngularBox, Lens, Pose, Rig
from activesearch.perceive.classic import Classic
from activesearch.planning.belief_policy import BeliefPolicy, SearchSpec
from activesearch.recognize.protocol import Needs
from activesearch.tracking.observations import FrameObservations, Observation
from activesearch_sim.ideal_camera import TIMINGS

RIG = Rig(Lens(640, 360, 60, 10), TIMINGS["typical"])
DISC_CENTRES = [(x, y) for x in range(60, 600, 104) for y in (68, 180, 292)]
RED, BLUE = 0, 1
"""A disc's colour is its index modulo 2."""
COLOURS = (30, 30, 220), (220, 120, 20)
IMAGE = np.random.default_rng(0).integers(120, 130, (360, 640, 3), np.uint8)
for disc_index, centre in enumerate(DISC_CENTRES):
    cv2.circle(IMAGE, centre, 6, COLOURS[disc_index % 2], -1)


def create_policy(exemplar_images=()):
    spec = SearchSpec(RIG, [Pose()], Needs(("disc",), 32), ["disc"])
    policy = BeliefPolicy(spec, Classic(), exemplar_images)
    policy.process_wide_frame(Frame(IMAGE, Pose(), 0))
    return policy


def get_disc_box(index):
    x, y = DISC_CENTRES[index]
    return RIG.lens.to_angular_box(Pose(), (x - 6, y - 6, 12, 12))


def compute_red_to_blue_ratio(policy):
    """Return the priority of the red discs over that of the blue, excluding the first two columns."""
    policy.plan_views(Pose(), [])
    values = cv2.blur(policy.get_priority_map().values, (3, 3)).ravel()
    boxes = [get_disc_box(index) for index in range(6, len(DISC_CENTRES))]
    priorities = [values[policy.grid.find_cell(box.pan, box.tilt)] for box in boxes]
    return sum(priorities[RED::2]) / sum(priorities[BLUE::2])


@pytest.mark.parametrize("colour", [RED, BLUE])
@pytest.mark.parametrize("source", ["detection", "exemplar", "positive feedback", "negative feedback"])
def test_evidence_for_one_disc_raises_priority_of_its_colour(colour, source):
    x, y = DISC_CENTRES[colour]
    policy = create_policy([IMAGE[y - 7 : y + 8, x - 7 : x + 8]] if source == "exemplar" else [])
    baseline = create_policy()
    box = get_disc_box(colour)
    if source == "detection":
        frame = Frame(IMAGE, Pose(box.pan, box.tilt, 4), 2)
        policy.apply_observations(FrameObservations(frame, [Observation("disc", 1, box, 48)]))
        baseline.apply_observations(FrameObservations(frame))
    elif source == "positive feedback":
        policy.apply_feedback("disc", box, is_target=True)
    elif source == "negative feedback":
        policy.apply_feedback("disc", get_disc_box(1 - colour), is_target=False)
    change = compute_red_to_blue_ratio(policy) / compute_red_to_blue_ratio(baseline)
    assert (change if colour == RED else 1 / change) > 1.1


def test_repeated_weak_detection_gets_one_follow_up():
    policy, box = create_policy(), AngularBox(3, -7, 1, 1)
    weak_detection = Observation("disc", 0.45, box, 30, is_confident=False)
    frame, views = Frame(IMAGE, Pose(0, -5, 3), 2), []
    for _ in range(3):
        policy.apply_observations(FrameObservations(frame, [weak_detection]))
        for _ in range(6):
            views.append(policy.plan_views(views[-1] if views else frame.pose, []).route[0])
            policy.apply_observations(FrameObservations(Frame(IMAGE, views[-1], 3)))
    assert sum(view.zoom > 4 and RIG.lens.contains_direction(view, box.pan, box.tilt) for view in views) == 1


def test_pending_view_is_not_planned_again():
    policy = create_policy()
    first_view = policy.plan_views(Pose(), []).route[0]
    assert policy.plan_views(Pose(), []).route[0] == first_view
    assert policy.plan_views(Pose(), [first_view]).route[0] != first_view
