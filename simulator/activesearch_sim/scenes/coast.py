"""A generated scene with texture at every zoom, of which any fraction can be moving water and sky."""

from functools import lru_cache

import cv2
import numpy as np

from activesearch.geometry import Array, Box, Image, Lens, Limits, Pose
from activesearch.mesh import Mesh

_TEXTURE_SIZE = 1024
_LAND_TEXELS_PER_DEGREE = (7.3, 31.0, 137.0, 590.0)
"""The land is the sum of the texture at these scales."""
_MAX_TEXELS_PER_PIXEL = 12
"""A scale fades out as it approaches this density."""
_WAVE_PERIOD_S = 0.9
_MESH_STEP_PX = 8
_FULL_TILT_RANGE = (-90.0, 90.0)


@lru_cache(maxsize=4)
def _generate_mipmaps(seed: int) -> list[Array]:
    """Return a zero-centred texture of random rectangles and circles, followed by its halvings."""
    rng = np.random.default_rng(seed)
    texture = np.full((_TEXTURE_SIZE, _TEXTURE_SIZE), 128, np.uint8)
    for size in np.sort(3 + rng.pareto(1.6, 14_000).clip(0, 14) * 4)[::-1].astype(int).tolist():
        x, y, intensity, shape_index = rng.integers([_TEXTURE_SIZE, _TEXTURE_SIZE, 256, 3]).tolist()
        if shape_index:
            cv2.rectangle(
                texture, (x, y), (x + size * shape_index, y + size * (3 - shape_index)), intensity, -1
            )
        else:
            cv2.circle(texture, (x, y), size, intensity, -1, cv2.LINE_AA)
    levels: list[Array] = [texture.astype(np.float32) - 128]
    while len(levels[-1]) > 32:
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return levels


class Coast:
    """Static land within `land_tilt_range`, with drifting clouds above it and waves below it."""

    focal = 30_000.0
    limits = Limits()

    def __init__(self, seed: int = 0, land_tilt_range: tuple[float, float] = _FULL_TILT_RANGE) -> None:
        self._mipmaps, self._land_tilt_range = _generate_mipmaps(seed), land_tilt_range
        self.is_animated = land_tilt_range != _FULL_TILT_RANGE

    def render(self, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        mesh = Mesh(lens.width, lens.height, _MESH_STEP_PX)
        pan, tilt = lens.to_directions(Pose(0, pose.tilt, pose.zoom), mesh.xs, mesh.ys[:, None])
        offsets_deg = mesh.interpolate(np.dstack([pan, tilt - pose.tilt]))
        pixels_per_degree = np.radians(lens.get_focal_length(pose.zoom))

        def sample_texture(
            rows: slice, density: float, pan_shift: float = 0.0, tilt_shift: float = 0.0
        ) -> Array:
            """Return the texture at about `density` texels per degree, shifted by angles in degrees."""
            # A whole number of repeats per revolution makes the texture continuous at pan ±180°.
            density = max(round(density * 360 / _TEXTURE_SIZE), 1) * _TEXTURE_SIZE / 360
            level = min(max(round(np.log2(density / pixels_per_degree) - 0.15), 0), len(self._mipmaps) - 1)
            size, scale = _TEXTURE_SIZE >> level, density / 2**level
            origin = np.array([pose.pan + pan_shift, pose.tilt + tilt_shift]) * scale % size - 0.5
            texels = cv2.transform(
                offsets_deg[rows], np.array([[scale, 0, origin[0]], [0, scale, origin[1]]])
            )
            return cv2.remap(self._mipmaps[level], texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

        def render_land(rows: slice) -> Array:
            max_density = _MAX_TEXELS_PER_PIXEL * pixels_per_degree
            layers = (
                0.4 * min(1, (max_density / density - 1) / 2) * sample_texture(rows, density, 0, density)
                for density in _LAND_TEXELS_PER_DEGREE
                if density < max_density
            )
            return np.asarray(sum(layers))

        def render_sky(rows: slice) -> Array:
            return 70 + 0.12 * sample_texture(rows, 3, 0.08 * time)

        def render_water(rows: slice) -> Array:
            """Cross-fade to a new wave pattern every `_WAVE_PERIOD_S`, while the whole surface drifts."""
            period_index, phase = divmod(time / _WAVE_PERIOD_S, 1)
            density = 12 if pose.zoom < 4 else 60
            old_waves, new_waves = (
                sample_texture(rows, density, 0.25 * time + 37 * index, 11 * index)
                for index in (period_index, period_index + 1)
            )
            return np.asarray(0.35 * ((1 - phase) ** 0.5 * old_waves + phase**0.5 * new_waves) - 30)

        intensities = np.zeros(offsets_deg.shape[:2], np.float32)
        tilts = offsets_deg[..., 1] + np.float32(pose.tilt)
        land_bottom, land_top = self._land_tilt_range
        bands = (
            (render_water, -91, land_bottom),
            (render_land, land_bottom, land_top),
            (render_sky, land_top, 91),
        )
        for render_band, min_tilt, max_tilt in bands:
            is_in_band = (min_tilt <= tilts) & (tilts < max_tilt)
            if (row_indices := np.flatnonzero(is_in_band.any(1))).size:
                rows = slice(row_indices[0], row_indices[-1] + 1)
                np.copyto(intensities[rows], render_band(rows), where=is_in_band[rows])
        return cv2.cvtColor(cv2.convertScaleAbs(intensities, beta=128), cv2.COLOR_GRAY2BGR)

    def locate_box(self, lens: Lens, pose: Pose, box: Box) -> Box:
        """Return the box in degrees, with y down, since this scene has no source image."""
        pan, tilt, width, height = lens.to_angular_box(pose, box)
        return pan - width / 2, -tilt - height / 2, width, height
