"""The grid, the coverage map, view selection and the location prior."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activesearch.geometry import Lens, Limits, Pose, Rig, Timing
from activesearch.planning.coverage_map import COVERED_THRESHOLD, CoverageMap, DetectableSizeRange
from activesearch.planning.grid import Grid
from activesearch.planning.location_prior import DETECTION_DTYPE, apply_location_prior
from activesearch.planning.view_planner import ViewPlanner

RIG = Rig(Lens(320, 180, 60, 6), Timing(80, 80, 1.1, 1.25))
FULL_CIRCLE_VIEWS = [Pose(pan) for pan in np.arange(-180, 180, 45.0)]


def create_uncovered_map(views=(Pose(),), rig=RIG, needs_whole_object=False):
    coverage = CoverageMap(
        Grid(rig.lens, views), rig, DetectableSizeRange(32, needs_whole_object=needs_whole_object)
    )
    coverage.undetected_probability[:] = coverage.reachable
    return coverage


def build_expected_targets(coverage, *targets):
    expected_targets = coverage.undetected_probability * np.float32(1e-9)
    for pan, tilt, size_px, count in targets:
        expected_targets[coverage.get_size_index(size_px), *coverage.grid.find_subcell(pan, tilt)] += count
    return expected_targets


@given(st.floats(-180, 180), st.floats(-40, 40), st.floats(1, 319), st.floats(1, 179))
def test_every_direction_in_wide_view_maps_to_its_cell(pan, tilt, x, y):
    grid, direction = Grid(RIG.lens, [Pose(pan, tilt)]), RIG.lens.to_directions(Pose(pan, tilt), x, y)
    row, column = divmod(grid.find_cell(*direction), grid.shape[1])
    assert grid.in_search_area[grid.find_subcell(*direction)]
    assert abs(grid.tilts[row] - direction[1]) <= grid.cell_deg / 2 + 1e-9
    assert abs((grid.pans[column] - direction[0] + 180) % 360 - 180) <= grid.cell_deg / 2 + 1e-9


@given(st.floats(-25, 25), st.floats(-15, 15), st.floats(1, 6))
def test_look_covers_only_visible_and_resolved_subcells(pan, tilt, zoom):
    coverage, pose = create_uncovered_map(), Pose(pan, tilt, zoom)
    footprint, grid = coverage.compute_footprint(pose, 0, 1), coverage.grid
    coverage.undetected_probability[footprint.window] = footprint.compute_undetected_probability(
        coverage.undetected_probability[footprint.window]
    )
    sizes, rows, columns = np.nonzero(
        coverage.reachable & (coverage.undetected_probability < COVERED_THRESHOLD)
    )
    assert len(sizes)
    assert RIG.lens.contains_direction(pose, grid.subcell_pans[columns], grid.subcell_tilts[rows]).all()
    assert (np.exp(coverage.log_sizes[sizes]) * zoom >= 32 - 1e-6).all()


@settings(max_examples=10)
@given(st.floats(-180, 179), st.floats(-12, 12), st.floats(10, 25))
def test_certain_target_gets_lowest_zoom_that_resolves_it(pan, tilt, size_px):
    coverage = create_uncovered_map(FULL_CIRCLE_VIEWS)
    (view, *_), gain = ViewPlanner(coverage, RIG).plan_route(
        build_expected_targets(coverage, (pan, tilt, size_px, 1)), Pose(pan)
    )
    assert RIG.lens.contains_direction(view, pan, tilt)
    assert 32 - 1e-6 <= size_px * view.zoom < 32 * 1.25
    assert gain == pytest.approx(1, abs=0.01)


def test_route_visits_higher_gain_direction_first():
    coverage = create_uncovered_map()
    route, _ = ViewPlanner(coverage, RIG).plan_route(
        build_expected_targets(coverage, (-20, 5, 7, 1), (20, -5, 7, 3)), Pose()
    )
    assert RIG.lens.contains_direction(route[0], 20, -5)
    assert RIG.lens.contains_direction(route[1], -20, 5)


@pytest.mark.parametrize("needs_whole_object", [False, True])
@pytest.mark.parametrize("limits", [Limits(), Limits((-15, 20), (-5, 5), endless=False)])
@pytest.mark.parametrize("is_steep", [False, True])
def test_planned_views_cover_all_reachable_subcells(needs_whole_object, limits, is_steep):
    rig = Rig(Lens(320, 180, 60, 3), RIG.timing, limits)
    current_pose = limits.clamp(Pose(0, -60 * is_steep))
    coverage = create_uncovered_map([current_pose], rig, needs_whole_object)
    planner = ViewPlanner(coverage, rig)
    for _ in range(150):
        footprint = coverage.compute_footprint(current_pose, 0, 0.99)
        coverage.undetected_probability[footprint.window] = footprint.compute_undetected_probability(
            coverage.undetected_probability[footprint.window]
        )
        current_pose = planner.plan_route(coverage.undetected_probability, current_pose)[0][0]
        assert limits.clamp(current_pose) == pytest.approx(current_pose)
    assert coverage.undetected_probability.max() < COVERED_THRESHOLD


@given(st.integers(0, 500), st.floats(-180, 180))
def test_location_prior_raises_past_detections_and_keeps_minimum_fraction(count, pan):
    coverage = create_uncovered_map(FULL_CIRCLE_VIEWS)
    grid, size = coverage.grid, coverage.get_size_index(10)
    prior = np.ones((len(coverage.zooms), grid.sector.size), np.float32)
    location_prior = apply_location_prior(
        prior, np.array([(pan, 3, np.log(10), 1)] * count, DETECTION_DTYPE), grid, coverage.log_sizes
    )
    assert location_prior.sum() == pytest.approx(prior.sum(), rel=1e-3)
    assert location_prior.min() > 0.045
    assert (location_prior[size, grid.find_cell(pan, 3)] > 50) == (count > 0)
