"""Face search on MIT+CMU with a perfect oracle: Table 3a, and Figures 7 and 8."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import hypergeom

from activesearch.geometry import Array
from activesearch.perceive.segments import Candidates
from activesearch.search.vsle import VSLE
from activesearch_sim.paper import published
from activesearch_sim.paper.face_pipelines import (
    PIPELINES,
    CandidatePipeline,
    FaceImage,
    build_gestalt_search,
    load_face_images,
    map_images,
)

HEADLINE_PERCENTS = 15, 27, 30, 55
"""The percentages of candidates that have a `found_at_N` key in a summary."""
_PAPER_ASPECT_RATIO = 1.43
"""The mean aspect ratio of the paper's pipeline's boxes. It gives both pipelines one range of scales."""


@dataclass(frozen=True)
class FaceSearchResult:
    """The search of one image. Each array has an entry per face, which is 0 if no candidate reaches it."""

    candidate_count: int
    query_numbers: Array
    """The 1-based number of the query that found the face."""
    prior_only_query_numbers: Array
    """The same, in order of descending prior. For the paper's pipeline, that is its serial order."""
    reaching_counts: Array
    """The number of candidates that reach the face."""


def search_faces(candidates: Candidates, vsle: VSLE, face_boxes: Array) -> FaceSearchResult:
    """Query every candidate. The oracle accepts one that reaches a face, and that face counts as found."""
    reaches_face = candidates.reach(face_boxes)

    def get_query_numbers(order: Any) -> Array:
        # The leading row of False makes the numbers 1-based, and argmax 0 for an unreached face.
        return np.asarray(np.vstack([np.zeros(len(face_boxes), bool), reaches_face[order]]).argmax(axis=0))

    vsle_order = [index for index, _ in vsle.run(lambda index: reaches_face[index].any())]
    prior_order = np.argsort(-vsle.prior, kind="stable")
    return FaceSearchResult(
        len(candidates), get_query_numbers(vsle_order), get_query_numbers(prior_order), reaches_face.sum(0)
    )


def _search_image(
    pipeline: CandidatePipeline, face_image: FaceImage
) -> tuple[FaceSearchResult, FaceSearchResult, Array]:
    """Return the results for the face boxes and for the head boxes, and each candidate's scale range."""
    candidates, vsle = pipeline(face_image.read_grey())
    head_result = search_faces(candidates, deepcopy(vsle), face_image.head_boxes)
    return search_faces(candidates, vsle, face_image.face_boxes), head_result, candidates.scales


def _evaluate_pipeline(pipeline: CandidatePipeline, face_images: list[FaceImage]) -> dict[str, Any]:
    outputs = map_images(partial(_search_image, pipeline), face_images)
    results, head_results, scales_by_image = zip(*outputs, strict=True)
    scales = np.concatenate(scales_by_image)
    return summarize_results(results) | {
        "scale_range": _compute_mean(scales[:, 1] / scales[:, 0]),
        "design_half": summarize_results(results[::2]),
        "other_half": summarize_results(results[1::2]),
        "one_face": summarize_results([result for result in results if len(result.query_numbers) == 1]),
        "head_boxes": summarize_results(head_results),
        "by_picture": {
            face_image.path.name: {
                "candidates": result.candidate_count,
                "found_at_query": result.query_numbers.tolist(),
            }
            for face_image, result in zip(face_images, results, strict=True)
        },
    }


def run_experiments(data_directory: Path, seed: int) -> dict[str, Any]:
    """Return the results of both pipelines, under the key `mit_cmu`. They do not depend on `seed`."""
    face_images = load_face_images(data_directory)
    results: dict[str, Any] = {"pictures": len(face_images), "percents": published.PERCENTS}
    results |= {name: _evaluate_pipeline(pipeline, face_images) for name, pipeline in PIPELINES.items()}

    def search_with_short_boxes(face_image: FaceImage) -> FaceSearchResult:
        candidates, vsle = build_gestalt_search(face_image.read_grey(), _PAPER_ASPECT_RATIO)
        return search_faces(candidates, vsle, face_image.face_boxes)

    results["best"]["short_boxes"] = summarize_results(map_images(search_with_short_boxes, face_images))
    return {"mit_cmu": results | {"published": published.TABLE_3A}}


def summarize_results(results: Sequence[FaceSearchResult]) -> dict[str, Any]:
    """Return recall against the percentage of candidates queried, for VSLE, the prior and a random order.

    As in the paper, recall is a percentage of the reached faces. Query budgets are rounded down.
    """
    face_rows = [
        (result.candidate_count, *row)
        for result in results
        for row in zip(
            result.query_numbers, result.prior_only_query_numbers, result.reaching_counts, strict=True
        )
    ]
    reached_rows = np.array([row for row in face_rows if row[1]], int).reshape(-1, 4)
    candidate_counts, query_numbers, prior_only_numbers, reaching_counts = reached_rows.T

    def compute_metrics(get_probability: Callable[[Array], Array], mean_queries: Array) -> dict[str, Any]:
        """`get_probability` maps each face's query budget to the probability that it is found within it."""

        def compute_recall(percent: int) -> float:
            return 100 * _compute_mean(get_probability(candidate_counts * percent // 100))

        return {
            **{f"found_at_{percent}": compute_recall(percent) for percent in HEADLINE_PERCENTS},
            "mean_percent": 100 * _compute_mean(mean_queries / candidate_counts),
            "found": [compute_recall(percent) for percent in published.PERCENTS],
        }

    return {
        "faces": len(face_rows),
        "reached": len(reached_rows),
        "mean_candidates": _compute_mean(np.array([result.candidate_count for result in results])),
        **compute_metrics(lambda budgets: query_numbers <= budgets, query_numbers),
        "prior_only": compute_metrics(lambda budgets: prior_only_numbers <= budgets, prior_only_numbers),
        "random": compute_metrics(
            lambda budgets: 1 - hypergeom.pmf(0, candidate_counts, reaching_counts, budgets),
            (candidate_counts + 1) / (reaching_counts + 1),
        ),
    }


def _compute_mean(values: Array) -> float:
    """Return the mean of `values`, or 0 if there are none."""
    return float(values.mean()) if values.size else 0.0
