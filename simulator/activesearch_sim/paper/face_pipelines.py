"""The MIT+CMU face dataset, and the pipelines that turn an image into candidates and a VSLE search."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from activesearch import images
from activesearch.errors import InputError
from activesearch.geometry import Array, Image
from activesearch.perceive.gestalt import propose
from activesearch.perceive.histograms import grey_histograms, to_grey
from activesearch.perceive.segments import Candidates, pyramid_segments, segment_candidates
from activesearch.search.covariance import compute_median_distance
from activesearch.search.vsle import VSLE
from activesearch_sim import labels

_MAX_THREAD_COUNT = 8


@dataclass(frozen=True)
class FaceImage:
    """One image of the dataset, with two boxes per face."""

    path: Path
    face_boxes: Array
    """From the brows to the mouth, which is about the extent of a Viola–Jones window."""
    head_boxes: Array

    def read_grey(self) -> Image:
        return to_grey(images.read(self.path))


def load_face_images(data_directory: Path) -> list[FaceImage]:
    """Return the images of `data_directory`/mit-cmu-faces, sorted by file name."""
    directory, face_images = data_directory / "mit-cmu-faces", []
    for item in sorted(labels.load_annotations(directory), key=lambda item: item.path.name):
        try:
            face_boxes = np.array([fields["bbox_tight"] for fields in item.box_fields], float)
            face_images.append(FaceImage(item.path, face_boxes.reshape(len(item.boxes), 4), item.boxes))
        except KeyError, TypeError, ValueError:
            raise InputError(
                f"{directory}: each face of {item.path.name} needs a `bbox_tight` of four numbers"
            ) from None
    return face_images


def map_images[T](function: Callable[[FaceImage], T], face_images: Sequence[FaceImage]) -> list[T]:
    """Apply `function` to `face_images` in parallel.

    Libraries are limited to one thread, so that `time.thread_time` measures the entire cost of an image.
    """
    previous_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1), ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREAD_COUNT)) as pool:
            return list(pool.map(function, face_images))
    finally:
        cv2.setNumThreads(previous_thread_count)


def build_paper_search(image: Image) -> tuple[Candidates, VSLE]:
    """The paper's appendix: segments, grey histograms, exp(−d), three neighbours, upper left first."""
    candidates = segment_candidates(pyramid_segments(image))
    return candidates, VSLE(grey_histograms(image, candidates.boxes), scale=1, neighbours=3)


def build_gestalt_search(image: Image, aspect_ratio: float = 2) -> tuple[Candidates, VSLE]:
    """Gestalt proposals whose height is `aspect_ratio` × their width, and exact VSLE with noisy labels."""
    proposals = propose(image, tall=aspect_ratio)
    length_scale = compute_median_distance(proposals.features) / 2
    return proposals.candidates, VSLE(proposals.features, proposals.prior, scale=length_scale, noise=1)


type CandidatePipeline = Callable[[Image], tuple[Candidates, VSLE]]
PIPELINES: dict[str, CandidatePipeline] = {"literal": build_paper_search, "best": build_gestalt_search}
"""The pipelines by their key in the `--json` output."""
PIPELINE_TITLES = {"literal": "paper's pipeline", "best": "gestalt pipeline"}
