"""Measures the recall and precision of `like`, with three examples from other images of a labelled dataset.

python -m benchmarks.like_accuracy DATASET_DIR:LABEL...

Each frame is 640 × 360, zoomed so that one target is 70 to 150 px. A hit is true if its centre lies in a
target that no hit with a higher score has matched.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from activesearch import images
from activesearch.geometry import Array, Pose
from activesearch.recognize.exemplar_matcher import Like
from activesearch.recognize.protocol import Look
from activesearch_sim import labels
from activesearch_sim.labels import AnnotatedImage

SEED = 1
FRAME_COUNT, EXAMPLE_COUNT, MIN_TARGET_PX = 12, 3, 50
FRAME_SIZE = 640, 360
SCORE_THRESHOLD = 0.5

type Target = tuple[AnnotatedImage, Array]


def sample_targets(directory: str, label: str, rng: np.random.Generator) -> list[Target]:
    """Return one random box of `label` of at least `MIN_TARGET_PX` per image, in random order."""
    targets = []
    for still in labels.load_annotations(directory):
        if boxes := [box for box in still.get_target_boxes(label) if box[2:].max() >= MIN_TARGET_PX]:
            targets.append((still, boxes[rng.integers(len(boxes))]))
    return [targets[index] for index in rng.permutation(len(targets))]


def create_recognizer(examples: list[Target]) -> Like:
    with tempfile.TemporaryDirectory() as directory:
        for index, (still, box) in enumerate(examples):
            x, y, width, height = np.maximum(box, 0).astype(int)
            cv2.imwrite(f"{directory}/{index}.png", images.read(still.path)[y : y + height, x : x + width])
        return Like(Path(directory))


def measure_accuracy(directory: str, label: str) -> tuple[int, Array]:
    """Return the number of expected targets, and a row per hit: score, is true, matches an expected target.

    A target is expected if it is entirely in the frame and at least the recognizer's minimum size.
    """
    rng = np.random.default_rng(SEED)
    targets = sample_targets(directory, label, rng)
    recognizer = create_recognizer(targets[:EXAMPLE_COUNT])
    expected_count, hit_rows = 0, []
    for still, box in targets[EXAMPLE_COUNT : EXAMPLE_COUNT + FRAME_COUNT]:
        scale = rng.uniform(70, 150) / box[2:].max()
        shift = rng.uniform((120, 90), (520, 270)) - scale * (box[:2] + box[2:] / 2)
        frame = cv2.warpAffine(images.read(still.path), np.c_[np.eye(2) * scale, shift], FRAME_SIZE)
        true_boxes = still.boxes[[name == label for name in still.labels]] * scale + [*shift, 0, 0]
        top_left, bottom_right = true_boxes[:, :2], true_boxes[:, :2] + true_boxes[:, 2:]
        is_in_frame = (top_left >= 0).all(axis=1) & (bottom_right <= FRAME_SIZE).all(axis=1)
        is_expected = is_in_frame & (true_boxes[:, 2:].max(axis=1) >= recognizer.needs.min_px)
        expected_count += is_expected.sum()
        is_unmatched = np.ones(len(true_boxes), bool)
        for hit in sorted(recognizer.recognize(Look(0, frame, Pose(), 60)), key=lambda hit: -hit.score):
            centre = np.add(hit.box[:2], np.divide(hit.box[2:], 2))
            contains_centre = ((top_left <= centre) & (centre <= bottom_right)).all(axis=1)
            match_indices = np.flatnonzero(contains_centre & is_unmatched)[:1]
            hit_rows.append((hit.score, len(match_indices), is_expected[match_indices].any()))
            is_unmatched[match_indices] = False
    return expected_count, np.array(hit_rows).reshape(-1, 3)


def main(tasks: list[str]) -> None:
    for task in tasks:
        expected_count, hit_rows = measure_accuracy(*task.rsplit(":", 1))
        confident_rows = hit_rows[hit_rows[:, 0] >= SCORE_THRESHOLD]
        _, true_count, detected_count = confident_rows.sum(axis=0).astype(int)
        false_count = len(confident_rows) - true_count
        print(
            f"{task}: found {detected_count} of {expected_count}; "
            f"{false_count} of {len(confident_rows)} hits false"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
