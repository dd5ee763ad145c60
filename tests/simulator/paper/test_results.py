"""Results of the papers' experiments, on the real datasets and on constructed cases."""

import itertools

import numpy as np
import pytest

from activesearch.perceive.segments import Candidates
from activesearch.recognize.faces import cascade
from activesearch.search.vsle import VSLE
from activesearch_sim.paper import arrays, detector, face_pipelines, faces, tasks


@pytest.fixture(scope="module")
def data_directory(shared_directory):
    return shared_directory / "data"


def test_flnn_is_bounded_by_cover_and_model_images_reduce_queries(data_directory):
    metrics = tasks.run_experiments(data_directory, 0)
    assert [task["candidates"] for task in metrics["tasks"].values()] == [90, 90, 90, 24, 30]
    for task in metrics["tasks"].values():
        assert task["flnn_worst"] <= task["cover"][1] < task["random_worst"]
    assert np.less(metrics["model_images"]["with"]["mean"], metrics["model_images"]["without"]["mean"]).all()


def test_gestalt_pipeline_exceeds_published_recall(data_directory):
    def search_image(face_image):
        candidates, vsle = face_pipelines.build_gestalt_search(face_image.read_grey())
        return faces.search_faces(candidates, vsle, face_image.face_boxes)

    results = face_pipelines.map_images(search_image, face_pipelines.load_face_images(data_directory))
    full_summary = faces.summarize_results(results)
    assert full_summary["faces"] == 511
    assert full_summary["reached"] >= 487
    assert full_summary["mean_candidates"] <= 300
    for metrics in full_summary, faces.summarize_results(results[1::2]):
        assert metrics["found_at_15"] >= 72
        assert metrics["found_at_27"] >= 90


@pytest.mark.parametrize(
    ("noise_scale", "stop_threshold"),
    [(arrays.NOISE_SCALE, arrays.STOP_THRESHOLD), (0.25, 0.1), (1, 0.1), (0.5, 0.2)],
)
def test_similar_distractors_and_absent_targets_increase_fixations(
    data_directory, noise_scale, stop_threshold
):
    descriptors = arrays.compute_descriptors(data_directory)
    for name in "1", "2":
        fixations = arrays.run_experiment(
            name, descriptors, np.random.default_rng(0), noise_scale, stop_threshold
        )["looks"]
        assert all(means["similar"] > means["dissimilar"] for means in fixations.values())
        assert all(
            fixations["absent"][kind] > fixations["present"][kind] for kind in ("similar", "dissimilar")
        )


def test_detector_finds_face_only_within_scale_range(data_directory):
    face_image = next(
        item for item in face_pipelines.load_face_images(data_directory) if item.path.name == "Argentina.png"
    )
    image, box = face_image.read_grey(), face_image.head_boxes[0] + [-30, -30, 60, 60]
    for scales, expected in ([24, 70], (1, 0)), ([80, 110], (0, 0)):
        squares = detector.windows(cascade("default"), image, box, np.array(scales))
        assert detector.score_detections(detector.group([squares]), face_image.face_boxes) == expected


def test_windows_are_grouped_across_candidates_and_isolated_ones_dropped():
    squares = [np.array([[10, 10, 40, 40], [200, 10, 40, 40]]), np.array([[12, 12, 40, 40]])]
    assert detector.group(squares).tolist() == [[11, 11, 40, 40]]


def test_face_counts_when_its_query_is_within_budget():
    candidates = Candidates(np.array([[100.0 * index, 0, 20, 20] for index in range(20)]))
    search = VSLE(np.eye(20), np.linspace(0.5, 0.1, 20), scale=1e-3)
    face_boxes = np.array([[200, 0, 20, 20], [300, 0, 20, 20], [0, 500, 20, 20]])
    metrics = faces.summarize_results([faces.search_faces(candidates, search, face_boxes)])
    assert (metrics["faces"], metrics["reached"], metrics["found_at_15"], metrics["found_at_27"]) == (
        3,
        2,
        50,
        100,
    )


def test_random_baseline_equals_mean_over_all_permutations():
    first_hit_numbers = np.array(
        [min(order.index(0), order.index(1)) + 1 for order in itertools.permutations(range(5))]
    )
    metrics = faces.summarize_results(
        [faces.FaceSearchResult(5, np.array([1]), np.array([1]), np.array([2]))]
    )["random"]
    assert metrics["found_at_55"] == pytest.approx(100 * (first_hit_numbers <= 2).mean())
    assert metrics["mean_percent"] == pytest.approx(100 * first_hit_numbers.mean() / 5)
