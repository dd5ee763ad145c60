"""Where targets travel, which way and how fast, learnt from whatever was seen moving.

Traffic is taken as a steady state. Each sighting is a sample of it, weighted by the inverse of the time that
its surroundings were watched, and spread along its own line of travel to extend a lane beyond the view.
"""

import math

import numpy as np

from activesearch.geometry import Array, Lens, Pose, add_offset
from activesearch.planning.particles import resample

FEATURE_COUNT = 9
SIGHTING = np.dtype(
    [
        ("position", float, 2),
        ("velocity", float, 2),
        ("size", float),
        ("is_recognized", bool),  # if not, `size` is a blob's
        ("features", float, FEATURE_COUNT),
        ("weight", float),
    ]
)
_CELLS_PER_VIEW = 24
_SNAPSHOT_S = 2.5
"""A first frame of a direction is worth this much watching."""
_PRIOR_EXPOSURE_S = 2.0
"""Shrinks the traffic of directions that have been watched for little longer than this."""
_TIME_CONSTANT_S = 600.0
_MAX_SIGHTING_COUNT = 300
_SPREAD_COUNT = 6
_SPREAD_S = 3.0
"""A sighting is spread over this many seconds of its travel, forwards and backwards."""
_POSITION_NOISE_SIZES, _VELOCITY_NOISE_FRACTION = 0.4, 0.12
_REVERSED_FRACTION = 0.1


class TrafficMap:
    def __init__(self, lens: Lens) -> None:
        self._lens = lens
        column_count = math.ceil(360 * _CELLS_PER_VIEW / lens.hfov)
        self._cell_deg = 360 / column_count
        self._exposure_s = np.zeros((math.ceil(180 / self._cell_deg) + 1, column_count), np.float32)
        self._seen_times = np.full(self._exposure_s.shape, -np.inf)
        self._decay_time = -math.inf
        self._last_pose: Pose | None = None
        self._random = np.random.default_rng(0)
        self._sightings = np.zeros(0, SIGHTING)

    def add_frame(self, pose: Pose, time: float, sightings: Array) -> None:
        """Record that a frame at `pose` showed `sightings` and no other traffic."""
        if time - self._decay_time > _TIME_CONSTANT_S / 20:
            decay, self._decay_time = math.exp((self._decay_time - time) / _TIME_CONSTANT_S), time
            self._exposure_s *= decay
            self._sightings["weight"] *= decay
            self._sightings = self._sightings[self._sightings["weight"] > 1e-3]
        if pose != self._last_pose:
            lens, fractions = self._lens, (np.arange(2 * _CELLS_PER_VIEW) + 0.5) / (2 * _CELLS_PER_VIEW)
            directions = lens.to_directions(pose, fractions * lens.width, fractions[:, None] * lens.height)
            self._last_pose, self._last_cells = pose, self._find_cells(np.stack(directions, axis=-1))
        cells = self._last_cells
        sightings = sightings.copy()
        sightings["weight"] *= np.minimum(
            time - self._seen_times[self._find_cells(sightings["position"])], _SNAPSHOT_S
        )
        self._exposure_s[cells] += np.minimum(time - self._seen_times[cells], _SNAPSHOT_S)
        self._seen_times[cells] = time
        self._sightings = np.concatenate([self._sightings, sightings[sightings["weight"] > 0]])
        if len(self._sightings) > _MAX_SIGHTING_COUNT:
            weights, count = self._sightings["weight"], _MAX_SIGHTING_COUNT * 2 // 3
            order = self._random.permutation(len(weights))
            rows, counts = np.unique(order[resample(weights[order], count)], return_counts=True)
            self._sightings = self._sightings[rows]
            self._sightings["weight"] = counts * weights.sum() / count

    def sample_traffic(self) -> Array:
        """Return sightings whose weights sum, over any area, to the movers expected there at one moment."""
        if not len(self._sightings):
            return self._sightings
        count, random = len(self._sightings), np.random.default_rng(0)
        samples = self._sightings[:, None].repeat(_SPREAD_COUNT, axis=1)
        fractions = (np.arange(_SPREAD_COUNT) + random.random((count, 1))) / _SPREAD_COUNT
        paths = samples["velocity"] * (_SPREAD_S * (2 * fractions - 1))[..., None]
        exposures_s = self._exposure_s[self._find_cells(add_offset(samples["position"], paths))]
        own_exposures_s = self._exposure_s[self._find_cells(self._sightings["position"])]
        mean_exposures_s = np.maximum(exposures_s.mean(axis=1), own_exposures_s / 2)
        samples["weight"] /= _SPREAD_COUNT * (mean_exposures_s[:, None] + _PRIOR_EXPOSURE_S)
        noise = random.normal(size=(2, *paths.shape))
        samples["position"] = add_offset(
            samples["position"], paths + noise[0] * _POSITION_NOISE_SIZES * samples["size"][..., None]
        )
        samples["velocity"] += (
            noise[1] * _VELOCITY_NOISE_FRACTION * np.linalg.norm(samples["velocity"], axis=-1, keepdims=True)
        )
        samples["velocity"][random.random(samples.shape) < _REVERSED_FRACTION] *= -1
        return samples.ravel()

    def _find_cells(self, positions: Array) -> tuple[Array, Array]:
        rows = ((positions[..., 1].clip(-90, 90) + 90) / self._cell_deg).astype(int)
        return rows, np.floor(positions[..., 0] / self._cell_deg).astype(int) % self._exposure_s.shape[1]
