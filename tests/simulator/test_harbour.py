"""The generated harbour's crossing boats and clutter."""

import numpy as np
import pytest

from activesearch.geometry import Lens, Pose
from activesearch_sim.scenes.harbour import WIDTH, BoatTracks, Harbour, generate_crossing_traffic

LENS = Lens(640, 360, 60, 25)


def test_crossing_boats_traverse_scene_at_3_to_12_knots():
    boats = generate_crossing_traffic(7200, per_hour=20)
    tracks = BoatTracks(Harbour(boats))
    assert len(boats) == pytest.approx(40, abs=15)
    assert {np.sign(boat.velocity[0]) for boat in boats} == {-1, 1}
    for target_id, (arrival_s, departure_s) in tracks.compute_intervals(1, np.inf).items():
        centre_xs = []
        for time_s in arrival_s, departure_s - 1e-6:
            ids, boxes, _ = tracks.get_boxes(time_s)
            [(x, _, length, _)] = boxes[ids == target_id]
            centre_xs.append(x + length / 2)
        assert sorted(centre_xs) == pytest.approx([0, WIDTH], abs=0.01)
        lengths_per_s = WIDTH / length / (departure_s - arrival_s)
        assert 3 <= lengths_per_s * 8 / 0.5144 <= 12


def test_clutter_moves_water_and_trees_but_not_sky():
    scene = Harbour([], with_clutter=True)
    first, second, repeated = (scene.render(LENS, Pose(), time_s).astype(int) for time_s in (10, 11, 10))
    is_changed = abs(first - second).max(axis=2) > 15
    assert is_changed[:60].mean() < 0.001
    assert is_changed[105:138].mean() > 0.01
    assert is_changed[145:].mean() > 0.05
    assert (first == repeated).all()
    assert scene.render(LENS, Pose(), 43_200).mean() < 0.4 * first.mean()
    assert not scene.get_ground_truth(10).labels
