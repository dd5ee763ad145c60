import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch.perceive import histograms


@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_chromaticity_bin_follows_blue_and_red_fractions(colour):
    blue, _, red = np.array(colour) / sum(colour) if any(colour) else [1 / 3] * 3
    histogram = histograms.chromaticity_histogram(np.full((2, 2, 3), colour, np.uint8))
    assert histogram.tolist() == np.eye(64)[8 * min(int(8 * blue), 7) + min(int(8 * red), 7)].tolist()


def test_mask_selects_pixels():
    image = np.array([[(255, 0, 0), (0, 0, 255), (0, 0, 90)]], np.uint8)
    assert histograms.chromaticity_histogram(image, np.array([[0, 5, 1]]))[7] == 1


def test_box_uses_pyramid_level_where_short_side_is_24_to_47():
    checkerboard = (np.indices((200, 200)).sum(axis=0) % 2 * 250).astype(np.uint8)
    fine, blurred = histograms.grey_histograms(checkerboard, [[50, 50, 47, 90], [50, 50, 48, 90]])
    assert fine[[0, 9]].tolist() == [0.5, 0.5]
    assert blurred[4] == 1


def test_box_outside_image_is_rejected():
    with pytest.raises(ValueError, match="no pixel"):
        histograms.grey_histograms(np.zeros((9, 9), np.uint8), [[20, 20, 5, 5]])
