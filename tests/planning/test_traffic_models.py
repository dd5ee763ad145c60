"""The models that are learnt from moving targets: traffic, candidate probabilities and sizes."""

import numpy as np
import pytest

from activesearch.geometry import Lens, Pose, wrap_angle
from activesearch.planning.candidate_model import CandidateClassifier, compute_features
from activesearch.planning.size_model import SizeModel
from activesearch.planning.traffic_map import SIGHTING, TrafficMap
from activesearch.tracking.candidates import CANDIDATE

LENS = Lens(640, 360, 60, 10)
POSE = Pose(180, 0, 1)


def observe_lane(traffic_map, times, target_count):
    """Add frames of `target_count` targets that travel right at 1° per second, on a lane at tilt -5°."""
    for time in times:
        sightings = np.zeros(target_count, SIGHTING)
        sightings["position"][:, 0] = wrap_angle(160 + (time + np.linspace(0, 40, target_count, False)) % 40)
        sightings["position"][:, 1], sightings["velocity"] = -5, (1, 0)
        sightings["size"], sightings["weight"] = 1, 1
        traffic_map.add_frame(POSE, time, sightings)


@pytest.mark.parametrize(("interval_s", "target_count"), [(0.2, 3), (1.0, 10), (10.0, 1)])
def test_traffic_mass_is_the_mean_target_count_at_any_frame_rate(interval_s, target_count):
    traffic_map = TrafficMap(LENS)
    observe_lane(traffic_map, 0.7 + interval_s * np.arange(300), target_count)
    samples = traffic_map.sample_traffic()
    assert samples["weight"].sum() == pytest.approx(target_count, rel=0.12)
    assert abs(samples["position"][:, 1] + 5).max() < 2.5
    assert np.average(samples["velocity"][:, 0] > 0, weights=samples["weight"]) > 0.8


@pytest.mark.parametrize(("pan", "expected_ratio"), [(180, 0.5), (0, 1.0)], ids=["lane", "elsewhere"])
def test_only_empty_frames_of_a_lane_lower_its_traffic_mass(pan, expected_ratio):
    traffic_map = TrafficMap(LENS)
    observe_lane(traffic_map, range(60), 4)
    mass = traffic_map.sample_traffic()["weight"].sum()
    for time in range(60, 120):
        traffic_map.add_frame(POSE._replace(pan=pan), time, np.zeros(0, SIGHTING))
    assert traffic_map.sample_traffic()["weight"].sum() / mass == pytest.approx(expected_ratio, abs=0.05)


def create_features(pan=0.0, size=0.4, speed=0.0, colour=(230, 230, 230)):
    candidates = np.zeros(1, CANDIDATE)
    candidates["position"], candidates["extent"], candidates["velocity"] = (pan, -5), size, (speed, 0)
    candidates["colour"], candidates["contrast"] = colour, 2
    return compute_features(LENS, candidates)


def estimate_change(labelled_features, features, is_target=False, confidence=1.0):
    """Return how much one label changes the probability of each row of `features`."""
    classifier = CandidateClassifier()
    prior = classifier.estimate_probabilities(features)
    classifier.add_labels(labelled_features, np.array([is_target]), np.array([confidence]))
    return classifier.estimate_probabilities(features) - prior


@pytest.mark.parametrize("difference", [{"size": 3}, {"speed": 1}, {"colour": (20, 20, 200)}])
def test_rejection_lowers_similar_candidates_more_than_others(difference):
    features = np.vstack([create_features(pan=2), create_features(pan=90), create_features(2, **difference)])
    nearby, distant, dissimilar = estimate_change(create_features(), features)
    assert nearby < distant < dissimilar < 0


def test_label_counts_by_its_sign_and_confidence():
    features = create_features()
    weak_change = estimate_change(features, features, confidence=0.3)
    assert estimate_change(features, features) < weak_change < 0 < estimate_change(features, features, True)


def test_rejection_is_equally_local_across_the_pan_seam():
    across_seam = estimate_change(create_features(pan=179), create_features(pan=-179))
    assert across_seam == pytest.approx(estimate_change(create_features(pan=-1), create_features(pan=1)))


def test_size_model_learns_perspective_across_the_pan_seam():
    random, model = np.random.default_rng(0), SizeModel(60)
    pans, tilts = wrap_angle(random.uniform(160, 200, 60)), random.uniform(-30, 0, 60)
    sizes = np.exp(-tilts / 30 + random.normal(0, 0.05, 60))
    model.add_boxes(np.column_stack([pans, tilts, sizes / 2, sizes]))
    expected_sizes = np.exp([0.1, 0.9])
    estimates, sigmas = model.estimate_sizes(np.array([[170, -3.0], [-170, -27.0]]), 3 * expected_sizes)
    assert estimates == pytest.approx(expected_sizes, rel=0.1)
    assert sigmas.max() < 0.1
    assert model.get_typical_size() == np.median(sizes)


def test_size_model_follows_the_blob_where_target_sizes_vary():
    random, model, blob_sizes = np.random.default_rng(0), SizeModel(60), np.array([0.5, 3.0])
    sizes = np.exp(random.normal(0, 1, 60))
    model.add_boxes(np.column_stack([random.uniform(-20, 20, (60, 2)), sizes, sizes]))
    assert model.estimate_sizes(np.zeros((2, 2)), blob_sizes)[0] == pytest.approx(blob_sizes, rel=0.3)


def test_empty_views_lower_the_size_estimate_by_a_bounded_factor():
    model, estimates = SizeModel(60), []
    for _ in range(20):
        estimates.append(model.estimate_sizes(np.zeros((1, 2)), np.ones(1))[0][0])
        model.add_empty_view(1)
    assert estimates[0] > estimates[1] >= estimates[-1] > estimates[0] / 2
