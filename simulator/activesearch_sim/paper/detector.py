"""Face search on MIT+CMU with the Viola–Jones detector as the oracle: Table 3b and Figure 9."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from activesearch.geometry import Array, Image
from activesearch.recognize.faces import cascade
from activesearch_sim.paper import published
from activesearch_sim.paper.face_pipelines import (
    PIPELINES,
    CandidatePipeline,
    FaceImage,
    load_face_images,
    map_images,
)

_SCALE_STEP = 1.1
_MIN_WINDOW_PX = 24
_MIN_SIDE_RATIO, _MAX_SIDE_RATIO = 0.9, 3.3
"""The range of a true detection's side, as a multiple of the longer side of the face."""
_STOP_PERCENTS = (0, *published.PERCENTS)


def windows(detector: cv2.CascadeClassifier, image: Image, box: Array, scales: Array) -> Array:
    """Return the ungrouped windows inside `box` that pass `detector`, with sides in the range `scales`."""
    left, top = np.maximum(box[:2], 0).astype(int)
    right, bottom = np.ceil(box[:2] + box[2:]).astype(int)
    min_size, max_size = ((int(side),) * 2 for side in scales)
    detections = detector.detectMultiScale(
        image[top:bottom, left:right], _SCALE_STEP, minNeighbors=0, minSize=min_size, maxSize=max_size
    )
    return np.asarray(np.reshape(detections, (-1, 4)) + np.array([left, top, 0, 0]), int)


def group(squares: Sequence[Array]) -> Array:
    """Merge each cluster of overlapping windows in `squares` into its mean, and drop isolated windows."""
    all_windows = np.vstack([np.empty((0, 4), int), *squares])
    return np.reshape(cv2.groupRectangles(all_windows.tolist(), groupThreshold=1, eps=0.2)[0], (-1, 4))


def score_detections(detections: Array, face_boxes: Array) -> tuple[int, int]:
    """Return the number of detected faces and the number of false detections.

    A detection matches a face if its centre is inside the face's box and its side is in the allowed ratio.
    """
    centres = detections[:, None, :2] + detections[:, None, 2:] / 2
    top_left, bottom_right = face_boxes[:, :2], face_boxes[:, :2] + face_boxes[:, 2:]
    is_inside = ((centres >= top_left) & (centres <= bottom_right)).all(axis=2)
    side_ratios = detections[:, 2:3] / face_boxes[:, 2:].max(axis=1)
    is_match = is_inside & (side_ratios >= _MIN_SIDE_RATIO) & (side_ratios <= _MAX_SIDE_RATIO)
    return int(is_match.any(axis=0).sum()), int((~is_match.any(axis=1)).sum())


def run_experiments(data_directory: Path, seed: int) -> dict[str, Any]:
    """Return cumulative curves, under the key `viola_jones`.

    The curve of the detector alone has a point per image. That of a pipeline has a point per entry of
    `percents`, at which the search of every image is stopped.
    """
    face_images = load_face_images(data_directory)
    full_scan = np.cumsum(map_images(_run_full_scan, face_images), axis=0)
    results: dict[str, Any] = {"alone": _to_curve(full_scan), "published": published.TABLE_3B}
    for name, pipeline in PIPELINES.items():
        rows_by_image = map_images(partial(_run_guided_scan, pipeline, seed), face_images)
        vsle_rows, random_rows = np.sum(rows_by_image, axis=0)
        results[name] = _to_curve(vsle_rows) | {"random": _to_curve(random_rows)}
    return {"viola_jones": results | {"percents": _STOP_PERCENTS}}


def _to_curve(rows: Array) -> dict[str, list[float]]:
    return dict(zip(("cpu_seconds", "faces", "false"), rows.T.tolist(), strict=True))


def _run_full_scan(face_image: FaceImage) -> tuple[float, int, int]:
    """Return the CPU seconds, detected faces and false detections of a scan of the entire image."""
    image, detector = face_image.read_grey(), cascade("default")
    start_time = time.thread_time()
    image_box = np.array([0, 0, *image.shape[::-1]])
    scales = np.array([_MIN_WINDOW_PX, max(min(image.shape) - 10, _MIN_WINDOW_PX)])
    detections = group([windows(detector, image, image_box, scales)])
    return time.thread_time() - start_time, *score_detections(detections, face_image.face_boxes)


def _run_guided_scan(pipeline: CandidatePipeline, seed: int, face_image: FaceImage) -> Array:
    """Return CPU seconds, detected faces and false detections at each of `_STOP_PERCENTS`.

    The first axis is the order of the candidates: VSLE's, then random.
    """
    image, detector = face_image.read_grey(), cascade("default")
    start_time = time.thread_time()
    candidates, vsle = pipeline(image)
    boxes, scales = candidates.dilated, candidates.scales
    windows_by_candidate: dict[int, Array] = {}
    query_durations = np.zeros(len(candidates))

    def query_detector(index: int) -> bool:
        query_start_time = time.thread_time()
        windows_by_candidate[index] = windows(detector, image, boxes[index], scales[index])
        query_durations[index] = time.thread_time() - query_start_time
        return bool(len(windows_by_candidate[index]))

    def score_order(order: list[int], elapsed_times: Sequence[float]) -> list[tuple[float, int, int]]:
        rows = []
        for percent in _STOP_PERCENTS:
            query_count = len(candidates) * percent // 100
            detections = group([windows_by_candidate[index] for index in order[:query_count]])
            rows.append((elapsed_times[query_count], *score_detections(detections, face_image.face_boxes)))
        return rows

    setup_s = time.thread_time() - start_time
    vsle_times = [setup_s, *(time.thread_time() - start_time for _ in vsle.run(query_detector))]
    vsle_order = list(windows_by_candidate)
    random_order = np.random.default_rng(seed).permutation(len(candidates)).tolist()
    random_times = np.cumsum([setup_s, *query_durations[random_order]]).tolist()
    return np.array([score_order(vsle_order, vsle_times), score_order(random_order, random_times)])
