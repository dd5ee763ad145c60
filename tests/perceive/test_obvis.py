import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch.perceive import obvis

SEEDS = st.integers(0, 2**32)


def create_noise_image(seed, height=41, width=41):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


@given(SEEDS, st.integers(0, 3), st.floats(-360, 360))
def test_basis_steers_to_any_orientation(seed, order, degrees):
    image = obvis.opponent(create_noise_image(seed, 20, 24))
    expected = cv2.filter2D(image, -1, obvis.build_kernel(order, degrees), borderType=cv2.BORDER_REFLECT)
    np.testing.assert_allclose(obvis.responses(image) @ obvis.steering(order, degrees), expected, atol=1e-5)


@given(SEEDS)
def test_steering_descriptor_equals_rotating_image(seed):
    image = create_noise_image(seed, 40, 53)
    steering_matrix = np.array([obvis.steering(order, degrees + 90) for order, degrees in obvis.BASIS])
    steered = obvis.describe(image).reshape(15, 10) @ steering_matrix.T
    np.testing.assert_allclose(obvis.describe(np.rot90(image)), steered.ravel(), atol=1e-6)


@given(SEEDS, st.integers(1, 50), st.integers(1, 50), st.sampled_from(["centre", "energy"]))
def test_descriptor_has_150_finite_values_for_any_image(seed, height, width, pooling):
    descriptor = obvis.describe(create_noise_image(seed, height, width), pooling)
    assert descriptor.shape == (150,)
    assert np.isfinite(descriptor).all()


def test_ten_filters_are_9_by_9_and_linearly_independent():
    assert obvis.FILTERS.shape == (10, 9, 9)
    assert np.linalg.matrix_rank(obvis.FILTERS.reshape(10, -1)) == 10


@pytest.mark.parametrize("pooling", ["centre", "energy"])
def test_constant_colour_affects_only_order_zero_filters(pooling):
    descriptor = obvis.describe(np.full((32, 32, 3), (255, 0, 51), np.uint8), pooling).reshape(5, 3, 10)
    np.testing.assert_allclose(descriptor[..., 0], [[0.4, 0.2, 0.9]] * 5, atol=1e-5)
    np.testing.assert_allclose(descriptor[..., 1:], 0, atol=1e-5)


def test_ramp_slope_follows_scales_and_octaves():
    ramp = np.tile(np.arange(201, dtype=np.uint8), (201, 1))
    slopes = obvis.describe(ramp).reshape(5, 3, 10)[:, 0, 1] * 255 / obvis.SIGMA
    np.testing.assert_allclose(slopes, [4, 2, 1, 1 / 2, 1 / 4], rtol=0.01)
    octaves = obvis.gaussian_derivatives(ramp).reshape(5, 9)[:, 0] * 255 / obvis.SIGMA
    np.testing.assert_allclose(octaves, [1, 2, 4, 8, 16], rtol=0.01)


@given(SEEDS)
def test_descriptor_equals_centre_of_dense_responses(seed):
    image = create_noise_image(seed)
    dense = obvis.responses(obvis.opponent(image))[20, 20]
    np.testing.assert_allclose(obvis.describe(image).reshape(5, 3, 10)[2], dense, atol=1e-5)


def test_distance_is_root_mean_square():
    assert obvis.distance([[0, 0, 0, 0], [1, 1, 1, 7]], [1, 1, 1, 1]).tolist() == [1, 3]
