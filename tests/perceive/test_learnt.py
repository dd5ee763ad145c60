"""The default extractor, and the selection of its priors by label."""

import numpy as np
import pytest

from activesearch import images
from activesearch.camera.protocol import Frame
from activesearch.errors import InputError
from activesearch.geometry import Lens, Pose, Rig
from activesearch.perceive.classic import Classic
from activesearch.perceive.extractor import FeatureMaps
from activesearch.perceive.label_classes import get_label_class, select_class_priors
from activesearch.perceive.learnt import NETWORK_FILE, SHIPPED_DIRECTORY, Learnt
from activesearch.planning.belief_policy import BeliefPolicy, SearchSpec, create_extractor
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.protocol import Needs
from activesearch.search.kernel import Kernel
from activesearch.tracking.observations import FrameObservations, Observation
from activesearch_sim import labels
from activesearch_sim.ideal_camera import TIMINGS

RIG = Rig(Lens(640, 360, 60, 10), TIMINGS["typical"])
GREY_IMAGE = np.full((360, 640, 3), 128, np.uint8)


@pytest.fixture(scope="module")
def extractor():
    return Learnt()


class ColumnExtractor:
    """Expects people in the left quarter of a frame, boats in the right, and anything else between them."""

    kernel, length_scales = Kernel(), np.ones((2, 1))

    def extract_features(self, image):
        person, general, _, boat = np.eye(4, dtype=np.float32)[:, None, :, None]
        features = np.zeros((1, 4, 1), np.float32)
        return FeatureMaps(general, np.array([10.0]), features, {"person": 100 * person, "boat": boat})


@pytest.mark.parametrize("shape", [(360, 640), (640, 360), (1080, 1920), (40, 640), (4, 64)])
@pytest.mark.parametrize("max_level", [0, 255])
def test_feature_maps_are_valid_for_any_frame(extractor, shape, max_level):
    maps = extractor.extract_features(
        np.random.default_rng(0).integers(0, max_level + 1, (*shape, 3), np.uint8)
    )
    for prior in maps.prior, *maps.class_priors.values():
        assert prior.shape == (*maps.features.shape[:2], len(maps.sizes))
        assert (np.isfinite(prior) & (prior > 0)).all()
    assert np.isfinite(maps.features).all()
    assert extractor.length_scales.shape == (2, maps.features.shape[2])


def test_shipped_network_is_under_five_megabytes():
    assert (SHIPPED_DIRECTORY / NETWORK_FILE).stat().st_size < 5e6


@pytest.mark.parametrize(("dataset", "label"), [("sooke-days", "boat"), ("thermal", "person")])
def test_class_prior_is_high_at_targets_in_grey_frames(extractor, shared_directory, dataset, label):
    candidates = labels.load_annotations(shared_directory / "data" / dataset)
    log_ratios = []
    for annotations in [image for image in candidates if len(image.get_target_boxes(label))][:3]:
        grey = images.read(annotations.path).mean(axis=2, keepdims=True).astype(np.uint8).repeat(3, axis=2)
        prior = extractor.extract_features(images.shrink(grey, 640)).class_priors[label].sum(axis=2)
        boxes = annotations.get_target_boxes(label)
        centres = (boxes[:, :2] + boxes[:, 2:] / 2) / (annotations.width, annotations.height)
        columns, rows = (centres * prior.shape[::-1]).astype(int).T
        log_ratios += np.log(prior[rows, columns] / prior.mean()).tolist()
    assert np.mean(log_ratios) > np.log(10)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Pedestrians", "person"),
        ("land_vehicle", "vehicle"),
        ("bus", "vehicle"),
        ("Jet ski", "boat"),
        ("cart", None),
        ("", None),
    ],
)
def test_label_maps_to_class(label, expected):
    assert get_label_class(label) == expected


@pytest.mark.parametrize(
    ("search_labels", "expected"),
    [
        (["ship"], [0, 0, 0, 1]),
        (["qr"], [0, 1, 0, 0]),
        (["car"], [0, 1, 0, 0]),
        (["man", "ship"], [10, 0, 0, 1]),
    ],
)
def test_prior_is_mixed_from_classes_of_labels(search_labels, expected):
    maps = select_class_priors(ColumnExtractor().extract_features(GREY_IMAGE), search_labels)
    assert maps.prior.ravel().tolist() == pytest.approx(expected)


def test_belief_of_detected_label_uses_prior_of_its_class():
    spec = SearchSpec(RIG, [Pose()], Needs(("person", "ship"), 32), ["person", "ship"])
    policy = BeliefPolicy(spec, ColumnExtractor())
    policy.process_wide_frame(Frame(GREY_IMAGE, Pose(), 0))
    ship = Observation("ship", 1.0, RIG.lens.to_angular_box(Pose(), (560, 180, 10, 10)), 40.0)
    policy.apply_observations(FrameObservations(Frame(GREY_IMAGE, Pose(22, 0, 4), 1), [ship]))
    is_right = policy.feature_grid.candidate_features.pan > 0
    for _ in range(2):  # The second wide frame rebuilds the beliefs from the site memory.
        shared_prior, ship_prior = (policy.beliefs[key].candidates.prior for key in ("", "ship"))
        assert shared_prior[:, ~is_right].sum() > 0.4 * shared_prior.sum()
        assert ship_prior[:, is_right].sum() > 0.9 * ship_prior.sum()
        policy.process_wide_frame(Frame(GREY_IMAGE, Pose(), 2))


def test_fitted_file_selects_classic_and_directory_selects_network():
    assert type(create_extractor(SearchSettings())) is Learnt
    assert type(create_extractor(SearchSettings(fitted=SHIPPED_DIRECTORY))) is Learnt
    assert type(create_extractor(SearchSettings(fitted=SHIPPED_DIRECTORY / "classic.json"))) is Classic


def test_directory_without_valid_network_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"has no prior\.onnx"):
        Learnt(tmp_path).extract_features(GREY_IMAGE)
    (tmp_path / NETWORK_FILE).write_bytes(b"truncated")
    with pytest.raises(InputError, match="cannot load"):
        Learnt(tmp_path).extract_features(GREY_IMAGE)
