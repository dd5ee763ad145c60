import numpy as np
import pytest

from activesearch.geometry import Lens, Pose, Rig
from activesearch.perceive.extractor import FeatureMaps
from activesearch.planning.coverage_map import CoverageMap, DetectableSizeRange
from activesearch.planning.feature_grid import FeatureGrid
from activesearch.planning.grid import Grid
from activesearch_sim.ideal_camera import TIMINGS

RIG = Rig(Lens(640, 360, 60, 4), TIMINGS["typical"])


@pytest.mark.parametrize("dimension_count", [1, 3, 4, 5, 130])
def test_cells_get_features_of_their_direction_for_any_dimension_count(dimension_count):
    feature_grid = FeatureGrid(
        CoverageMap(Grid(RIG.lens, [Pose()]), RIG, DetectableSizeRange(32)), dimension_count
    )
    x_coordinates = np.broadcast_to(
        np.arange(4, 640, 8, dtype=np.float32)[:, None], (45, 80, dimension_count)
    )
    feature_grid.update_sector(
        0, Pose(), FeatureMaps(np.ones((45, 80, 1), np.float32), np.array([10.0]), x_coordinates.copy())
    )
    x, _ = RIG.lens.to_pixels(
        Pose(), feature_grid.candidate_features.pan, feature_grid.candidate_features.tilt
    )
    assert abs(feature_grid.candidate_features.features - x.clip(4, 636)[:, None]).max() < 0.5
