import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch.perceive.gestalt import propose
from activesearch.perceive.segments import Candidates, pyramid_segments, segment_candidates


def test_segment_candidates_drop_small_and_narrow_boxes_and_use_raster_order():
    segments = np.zeros((60, 200), np.uint8)
    segments[30:42, 0:36], segments[0:12, 50:62], segments[0:11, 70:81], segments[0:12, 90:127] = 1, 2, 3, 255
    assert segment_candidates(segments).boxes.tolist() == [[50, 0, 12, 12], [0, 30, 36, 12]]


def test_reach_requires_object_inside_dilated_box_and_scale_range():
    candidate = Candidates(np.array([[100.0, 100, 20, 40]]))
    assert candidate.dilated.tolist() == [[80, 80, 60, 80]]
    assert candidate.scales.tolist() == [[20, 60]]
    assert candidate.reach([[80, 80, 60, 60], [120, 140, 20, 20], [90, 90, 5, 20]]).all()
    assert not candidate.reach(
        [[79, 90, 30, 30], [90, 131, 30, 30], [90, 90, 19, 19], [80, 80, 50, 61]]
    ).any()


def test_pyramid_segments_recover_noisy_regions():
    expected_labels = np.zeros((160, 210), np.uint8)
    cv2.circle(expected_labels, (60, 70), 37, 1, -1)
    expected_labels[43:131, 127:190] = 2
    image = (60 + 70 * expected_labels + np.random.default_rng(0).normal(0, 4, expected_labels.shape)).astype(
        np.uint8
    )
    segments = pyramid_segments(image)
    for region in range(3):
        assert (
            (segments == np.bincount(segments[expected_labels == region]).argmax())
            == (expected_labels == region)
        ).mean() > 0.99


@pytest.mark.parametrize(
    ("radius", "background", "foreground"), [(14, 60, 200), (40, 200, 60), (20, 120, 135)]
)
def test_closed_shape_outranks_stripes_at_any_size_and_contrast(radius, background, foreground):
    image = np.full((200, 400), background, np.uint8)
    image[:, 220:] = np.arange(180) // 12 % 2 * 255
    cv2.circle(image, (100, 90), radius, foreground, -1)
    proposals = propose(image)
    assert proposals.candidates.reach([100 - radius, 90 - radius, 2 * radius, 2 * radius])[0, 0]
    assert proposals.prior[0] == proposals.prior.max()


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 256]))
def test_propose_returns_valid_candidates_for_any_image(height, width, grey_level_count):
    image = np.random.default_rng(0).integers(grey_level_count, size=(height, width), dtype=np.uint8)
    proposals = propose(image, most=5)
    assert len(proposals.candidates) == len(proposals.prior) == len(proposals.features) <= 5
    assert np.isfinite(proposals.features).all()
    assert ((proposals.prior > 0) & (proposals.prior < 1)).all()
    assert pyramid_segments(image).shape == image.shape
