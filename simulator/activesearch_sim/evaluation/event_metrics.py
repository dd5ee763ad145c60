"""Scores the events of a patrol over a labelled still, in which nothing moves."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from activesearch.geometry import Array
from activesearch_sim.evaluation.patrol_run import PatrolEvent
from activesearch_sim.labels import AnnotatedImage
from activesearch_sim.labels.annotated_image import normalize_name
from activesearch_sim.scenes.rendering import PinholeGeometry

BOX_MARGIN_FRACTION = 0.25
DIRECTION_TOLERANCE_DEG = 0.15
"""An event matches a box that contains its direction after both margins are added to every side."""
_UNMATCHED_COST = 1000.0


def _compute_box_distances(
    events: Sequence[PatrolEvent], annotations: AnnotatedImage, scene: PinholeGeometry
) -> Array:
    """Return Chebyshev distances, shaped (events, boxes), that are at most 1 where an event matches a box."""
    boxes = annotations.boxes
    directions = np.array([event.angular_box[:2] for event in events]).reshape(-1, 2)
    points = np.column_stack(scene.to_pixels(*directions.T))
    half_sizes = (
        boxes[:, 2:] * (0.5 + BOX_MARGIN_FRACTION) + math.radians(DIRECTION_TOLERANCE_DEG) * scene.focal
    )
    distances = (abs(points[:, None] - boxes[:, :2] - boxes[:, 2:] / 2) / half_sizes).max(axis=2)
    event_labels = np.array([normalize_name(event.label) for event in events], str)
    box_labels = np.array(list(map(normalize_name, annotations.labels)), str)
    return np.where(event_labels[:, None] == box_labels, distances, np.inf)


def score_still_events(
    events: Sequence[PatrolEvent], annotations: AnnotatedImage, scene: PinholeGeometry
) -> dict[str, float]:
    """Classify each `new` event as correct, duplicate or false, and count `gone` events and identity jumps.

    A `new` event that is not correct and lies in a crowd region is not counted.
    """
    new_events = [event for event in events if event.kind == "new"]
    distances = _compute_box_distances(new_events, annotations, scene)
    is_match = distances <= 1
    is_target_match = is_match & ~annotations.is_crowd
    event_indices, box_indices = linear_sum_assignment(np.where(is_target_match, distances, _UNMATCHED_COST))
    is_correct = np.zeros(len(new_events), bool)
    is_correct[event_indices] = is_target_match[event_indices, box_indices]
    is_error = ~is_correct & ~(is_match & annotations.is_crowd).any(axis=1)
    correct_count = int(is_correct.sum())

    initial_matches = {event.object_id: row for event, row in zip(new_events, is_match, strict=True)}
    updates = [event for event in events if event.kind == "update"]
    jump_count = 0
    for event, matches in zip(updates, _compute_box_distances(updates, annotations, scene) <= 1, strict=True):
        initial = initial_matches[event.object_id]
        jump_count += bool((initial | matches).any() and not (initial & matches).any())
    return {
        "correct": correct_count,
        "duplicate": int((is_error & is_match.any(axis=1)).sum()),
        "false": int((is_error & ~is_match.any(axis=1)).sum()),
        "gone": sum(event.kind == "gone" for event in events),
        "jump": jump_count,
        "precision": round(correct_count / max(correct_count + int(is_error.sum()), 1), 3),
    }
