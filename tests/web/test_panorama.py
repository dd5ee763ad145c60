import numpy as np
import pytest

from activesearch.camera.protocol import Frame
from activesearch.geometry import Lens, Pose
from activesearch.service.web.panorama import PanoramaStitcher
from activesearch_sim.scenes.rendering import Panorama
from tests.pipeline.synthetic_scene import BACKGROUND_IMAGE

LENS = Lens(640, 360, 60)


@pytest.mark.parametrize("pans", [range(-180, 180, 45), [150, -170]], ids=["circle", "seam"])
def test_panorama_matches_scene_inside_views_and_is_blank_outside(pans):
    scene, views = Panorama(BACKGROUND_IMAGE), [Pose(pan, -5) for pan in pans]
    frames = [Frame(scene.render(LENS, view), view, 0) for view in views]
    projection, panorama = PanoramaStitcher(LENS, views, lambda frame: frame).stitch_frames(frames)
    pan, tilt = projection.to_directions(
        *((np.arange(length) + 0.5) / length for length in panorama.shape[1::-1])
    )
    x, y = scene.to_pixels(pan, tilt)
    error = abs(
        panorama.astype(int) - BACKGROUND_IMAGE[y.astype(int), x.astype(int) % BACKGROUND_IMAGE.shape[1]]
    ).max(axis=2)
    is_inside_view, is_near_view = (
        np.any([LENS.contains_direction(view, pan, tilt, inset_deg) for view in views], axis=0)
        for inset_deg in (1, -1)
    )
    assert error[is_inside_view].max() < 30
    assert len(np.unique(panorama[~is_near_view])) == 1
