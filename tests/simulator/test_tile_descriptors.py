from functools import partial

import numpy as np
import pytest

from activesearch.perceive import histograms, obvis
from activesearch_sim.tile_descriptors import DESCRIPTORS, TILE_SIZE_PX

SINGLE_TILE_DESCRIPTORS = {
    "obvis": partial(obvis.describe, pooling="energy"),
    "derivatives": obvis.gaussian_derivatives,
    "chromaticity": histograms.chromaticity_histogram,
    "grey": lambda tile: histograms.grey_histograms(tile, [0, 0, TILE_SIZE_PX, TILE_SIZE_PX])[0],
}


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_batched_descriptors_match_single_tile_descriptors(name):
    image = np.random.default_rng(0).integers(
        256, size=(2 * TILE_SIZE_PX, 3 * TILE_SIZE_PX, 3), dtype=np.uint8
    )
    image[:TILE_SIZE_PX, :TILE_SIZE_PX] = 200, 30, 90
    expected = [
        SINGLE_TILE_DESCRIPTORS[name](tile) for row in np.vsplit(image, 2) for tile in np.hsplit(row, 3)
    ]
    np.testing.assert_allclose(DESCRIPTORS[name](image), expected, atol=1e-5)
