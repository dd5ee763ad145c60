import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch.errors import InputError
from activesearch.geometry import Lens, Limits, Rig
from activesearch.scheduling.sectors import compute_sector_layout
from activesearch.scheduling.settings import PatrolSettings
from activesearch.zones.zone import Zone
from activesearch_sim.baselines import guard_tours
from activesearch_sim.ideal_camera import TIMINGS

RIG = Rig(Lens(640, 360, 60, 25), TIMINGS["typical"])
LIMITED_RIG = Rig(RIG.lens, RIG.timing, Limits((-100, 100), (-60, 5), endless=False))
FULL_CIRCLE = Zone(kind="search", pan=(-180, 180), tilt=(-10, 10))


@given(st.floats(-180, 180), st.floats(0.1, 359), st.floats(-88, 20), st.floats(0.1, 60), st.floats(40, 90))
def test_wide_views_cover_search_zone(left, width, bottom, height, hfov):
    zone = Zone(kind="search", pan=(left, left + width), tilt=(bottom, bottom + height))
    rig = Rig(Lens(640, 360, hfov, 4), RIG.timing)
    pans, tilts = np.meshgrid(np.linspace(*zone.pan, 150), np.linspace(*zone.tilt, 30))
    views = compute_sector_layout(rig, PatrolSettings(), [zone]).views
    assert np.any([rig.lens.contains_direction(view, pans, tilts) for view in views], axis=0).all()


def test_zone_across_seam_has_one_sector_and_full_circle_has_seven():
    (view,) = compute_sector_layout(
        RIG, PatrolSettings(), [Zone(kind="search", pan=(165, 200), tilt=(0, 10))]
    ).views
    assert view == pytest.approx((-177.5, 5, 1), abs=0.01)
    assert compute_sector_layout(RIG, PatrolSettings(), [FULL_CIRCLE]).sector_count == 7


def test_max_zoom_sweep_time_matches_raster_tour():
    views = np.array(guard_tours.plan_sweep(RIG.lens, 25)).T
    raster_s = RIG.compute_look_time(views[:, :-1], views[:, 1:]).sum()
    assert compute_sector_layout(RIG, PatrolSettings()).max_zoom_sweep_s == pytest.approx(raster_s, rel=0.1)


@pytest.mark.parametrize(
    ("rig", "settings", "zones", "expected_message"),
    [
        (RIG, {"wide_every_s": 10}, [FULL_CIRCLE], "use at least 2[0-9]"),
        (RIG, {"wide_every_s": 60, "motor_share": 0.01}, [FULL_CIRCLE], "use at least 45[01]"),
        (LIMITED_RIG, {"home": (120, 0)}, [], "home is out of reach"),
        (
            LIMITED_RIG,
            {},
            [Zone(name="pier", kind="search", pan=(150, 170), tilt=(0, 5))],
            "pier is out of reach",
        ),
        (RIG, {}, [FULL_CIRCLE, FULL_CIRCLE.model_copy(update={"kind": "ignore"})], "nothing is monitored"),
    ],
)
def test_infeasible_settings_are_rejected(rig, settings, zones, expected_message):
    with pytest.raises(InputError, match=expected_message):
        compute_sector_layout(rig, PatrolSettings(**settings), zones)
