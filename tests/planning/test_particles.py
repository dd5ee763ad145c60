import numpy as np
import pytest

from activesearch.geometry import Lens, Pose, Rig, add_offset
from activesearch.planning.interception import evaluate_view, plan_interception
from activesearch.planning.particles import PARTICLE, Exposure, Sensor, Source, advance, resample
from activesearch_sim.ideal_camera import TIMINGS

LENS = Lens(640, 360, 60, 10)
SENSOR = Sensor(Rig(LENS, TIMINGS["typical"]), (32, 400), needs_whole=False)


def create_particles(positions, **fields):
    particles = np.zeros(len(positions), PARTICLE)
    for name, value in ({"position": positions, "size": 0.5, "min_zoom": 1, "weight": 1} | fields).items():
        particles[name] = value
    return particles


def compute_coverage(particles, pose, start_s=0.0, end_s=0.0, sensor=SENSOR):
    return sensor.compute_coverage(particles, np.array([pose]), np.array([start_s]), np.array([end_s]))[0]


@pytest.mark.parametrize("zoom", [2, 4, 8])
@pytest.mark.parametrize("tilt", [0, -15, -40])
def test_coverage_agrees_with_the_exact_projection_across_the_pan_seam(tilt, zoom):
    pose, fov = Pose(179, tilt, zoom), np.array(LENS.get_fov(zoom))
    positions = add_offset(np.array(pose[:2]), np.random.default_rng(0).uniform(-1, 1, (4000, 2)) * fov)
    coverage = compute_coverage(create_particles(positions), pose)
    is_central = LENS.contains_direction(pose, *positions.T, margin_deg=0.08 * fov[0])
    is_outside = ~LENS.contains_direction(pose, *positions.T, margin_deg=-0.05 * fov[0])
    assert min(is_central.sum(), is_outside.sum()) > 400
    assert coverage[is_central].min() > 0.9
    assert coverage[is_outside].max() == 0
    assert coverage.max() == 1


def test_moving_particle_is_covered_only_by_spans_in_which_it_crosses_the_view():
    particles, pose = create_particles([(-10, 0)], velocity=(2, 0)), Pose(0, 0, 8)
    spans_s = (0, 2), (4, 6), (0, 20), (8, 20)
    assert [compute_coverage(particles, pose, *span_s)[0] for span_s in spans_s] == [0, 1, 1, 0]


def test_past_coverage_traces_particles_backwards():
    particles = create_particles([(10, 0), (10, 0)], velocity=[(2, 0), (-2, 0)])
    assert SENSOR.compute_past_coverage(particles, [Exposure(Pose(0, 0, 8), 94, 96)], 100).tolist() == [
        [1, 0]
    ]


def test_coverage_requires_a_size_within_the_range_of_the_recognizer():
    sizes = np.array([0.3, 2.0, 12.0])
    particles = create_particles(np.zeros((3, 2)), size=sizes, min_zoom=SENSOR.compute_min_zooms(sizes))
    assert compute_coverage(particles, Pose(0, 0, 5)).tolist() == [0, 1, 0]


def test_resampling_is_within_one_of_the_expected_counts():
    weights = np.random.default_rng(0).exponential(size=50) * (np.arange(50) % 3 > 0)
    counts = np.bincount(resample(weights, 200), minlength=50)
    assert abs(counts - 200 * weights / weights.sum()).max() < 1
    assert not counts[weights == 0].any()


@pytest.mark.parametrize("seed", range(5))
def test_interception_leads_a_moving_particle(seed):
    random = np.random.default_rng(seed)
    velocity = random.choice([-1, 1], 2) * random.uniform(2.5, 4, 2)
    particles = create_particles([(179, -10)], velocity=velocity, min_zoom=8, source=Source.VERIFY)
    plan = plan_interception(SENSOR, particles, Pose(170, -5, 1), (0.2,))
    assert plan.pose.zoom >= 8
    assert LENS.contains_direction(plan.pose, *advance(particles, plan.travel_s).T).all()
    assert not LENS.contains_direction(plan.pose, *particles["position"].T).any()
    assert (plan.gain, plan.source) == (pytest.approx(1), Source.VERIFY)


def test_interception_prefers_the_most_uncovered_weight():
    particles = create_particles([(-20, 0), (0, 0), (20, 0), (21, 0)], min_zoom=6, weight=[5, 1, 1, 1])
    particles["coverage"][0] = 0.9
    plan = plan_interception(SENSOR, particles, Pose(), (0.2,))
    assert LENS.contains_direction(plan.pose, *particles["position"].T).tolist() == [False, False, True, True]
    assert evaluate_view(SENSOR, particles, Pose(-20, 0, 6), 1, 0.2).gain == pytest.approx(0.5)


@pytest.mark.parametrize("fields", [{"min_zoom": 1}, {"min_zoom": 6, "coverage": 1}])
def test_no_interception_is_planned_if_zooming_gains_nothing(fields):
    assert plan_interception(SENSOR, create_particles([(0, 0)], **fields), Pose(), (0.2,)) is None
