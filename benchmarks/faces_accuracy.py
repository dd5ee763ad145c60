"""Measures the recall of `faces` on labelled faces, and its false positives in zoomed frames with no face.

python -m benchmarks.faces_accuracy FACE_DATASET_DIR NEGATIVE_IMAGE_DIR...
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from activesearch import images
from activesearch.geometry import Box, Image, Pose
from activesearch.recognize.faces import Faces
from activesearch.recognize.protocol import Look
from activesearch_sim import labels

FRAMES_PER_IMAGE = 7
SCORE_THRESHOLD = 0.5


def detect_faces(recognizer: Faces, image: Image) -> list[Box]:
    hits = recognizer.recognize(Look(0, image, Pose(), 60))
    return [hit.box for hit in hits if hit.score >= SCORE_THRESHOLD]


def report_recall(recognizer: Faces, dataset_directory: str) -> None:
    """A detection matches a face if their centres are within a third of the face's size on each axis."""
    stills, true_count, false_count = labels.load_annotations(dataset_directory), 0, 0
    for still in stills:
        centres, matched_indices = still.boxes[:, :2] + still.boxes[:, 2:] / 2, set()
        for x, y, width, height in detect_faces(recognizer, images.read(still.path)):
            is_near = (abs(centres - (x + width / 2, y + height / 2)) < still.boxes[:, 2:] / 3).all(axis=1)
            if unmatched_indices := set(np.flatnonzero(is_near)) - matched_indices:
                matched_indices.add(min(unmatched_indices))
            else:
                false_count += 1
        true_count += len(matched_indices)
    face_count = sum(len(still.boxes) for still in stills)
    print(f"{true_count} of {face_count} faces, and {false_count} false positives")


def report_false_positives(recognizer: Faces, directories: tuple[str, ...]) -> None:
    """Each frame is a random 4:3 crop, resized to 640 × 480."""
    rng, paths, false_count = np.random.default_rng(1), images.find_images(map(Path, directories)), 0
    for image in map(images.read, paths):
        for width in rng.integers(320, min(1000, *image.shape[:2]), FRAMES_PER_IMAGE):
            y, x = rng.integers(np.subtract(image.shape[:2], width))
            frame = cv2.resize(image[y : y + width * 3 // 4, x : x + width], (640, 480))
            false_count += len(detect_faces(recognizer, frame))
    print(f"{false_count} false positives in {FRAMES_PER_IMAGE * len(paths)} frames with no face")


def main(dataset_directory: str, *negative_directories: str) -> None:
    recognizer = Faces()
    report_recall(recognizer, dataset_directory)
    report_false_positives(recognizer, negative_directories)


if __name__ == "__main__":
    main(*sys.argv[1:])
