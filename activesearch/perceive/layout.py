"""Scene layout cues for the prior: sky, ground, horizon, vegetation and clutter.

The order of the cues is the order of the rows of `weights` in a fitted file, so it must not change.
"""

import numpy as np

from activesearch.geometry import Array
from activesearch.perceive.cells import blur, standardise
from activesearch.perceive.saliency import CORNER, HORIZONTAL_EDGE, VERTICAL_EDGE

LOCAL_CUE_COUNT = 29
"""The number of cues that vary by cell. The remaining cues are constant over the frame."""
_WHITE_BALANCE_STRENGTH = [1, 0.5, 0.5]
"""The fraction of its median that is subtracted from each opponent channel."""
_COLOUR_BIN_WIDTHS = [0.25, 0.06, 0.08]
_TEXTURE_EPSILON = 0.02


def compute_cues(colours: Array, saliency_cues: Array) -> Array:
    """Return the layout cues, shaped (rows, columns, 34). The local cues come first, and are standardised.

    `colours` holds each cell's log opponent channels. `saliency_cues` is shaped (rows, columns, standard
    sizes, cues).
    """
    row_count, column_count = colours.shape[:2]
    colours = colours - (np.median(colours, axis=(0, 1)) * _WHITE_BALANCE_STRENGTH).astype(np.float32)
    luminance, red_green, blue_yellow = (np.ascontiguousarray(colours[..., index]) for index in range(3))
    colour_bins = np.clip(colours / _COLOUR_BIN_WIDTHS + 8, 0, 15).astype(int) @ [256, 16, 1]
    colour_rarity = -np.log(np.bincount(colour_bins.ravel())[colour_bins] / colour_bins.size)

    texture = np.exp(saliency_cues[:, :, 1, CORNER])
    texture /= texture.mean()
    log_texture, row_texture = np.log(texture), texture.mean(axis=1, keepdims=True)
    texture_fraction_above = (row_texture.cumsum(axis=0) - row_texture / 2) / row_count
    texture_energy = blur(texture, 3, 0.3) ** 2 / row_count
    horizontality = saliency_cues[:, :, 2, HORIZONTAL_EDGE] - saliency_cues[:, :, 2, VERTICAL_EDGE]
    row_edge_strength = np.exp(saliency_cues[:, :, 3, HORIZONTAL_EDGE]).mean(axis=1, keepdims=True)
    y = (np.arange(row_count)[:, None] + 0.5) / row_count - 0.5
    x = (np.arange(column_count) + 0.5) / column_count - 0.5

    local_cues = (
        *(luminance, red_green, blue_yellow, np.hypot(red_green, blue_yellow)),
        *(blur(channel, 3) for channel in (luminance, red_green, blue_yellow)),
        np.maximum(-blur(red_green + blue_yellow, 1), 0),  # high on vegetation
        *(np.log(blur(texture, *sigmas)) for sigmas in ((2, 2), (6, 6), (12, 1))),
        *(np.log(row_texture), texture_fraction_above, (texture_fraction_above - 0.5) ** 2),
        np.log(texture_energy.cumsum(axis=0) + _TEXTURE_EPSILON),  # low in the sky
        np.log(texture_energy[::-1].cumsum(axis=0)[::-1] + _TEXTURE_EPSILON),  # low on an empty foreground
        *(blur(horizontality, 3), blur(horizontality, 20, 1)),
        np.log(blur(row_edge_strength, 1)),  # high at the horizon
        *(y, y * y, x * x),
        *(_shift_rows(blur(log_texture, 2, 1), offset) for offset in (-4, 4)),
        *(_shift_rows(blur(luminance, 4, 2), offset) for offset in (-6, 6)),
        *(colour_rarity, blur(colour_rarity, 2)),
        blur(log_texture**2, 2) - blur(log_texture, 2) ** 2,  # local variance
    )
    # These distinguish open country from streets and overhead views, which differ in their target sizes.
    top_quarter, bottom_half = luminance[: -(-row_count // 4)], luminance[row_count // 2 :]
    global_cues = (
        horizontality.mean(),
        np.log(row_texture).std(),
        log_texture.std(),
        (saliency_cues[:, :, 1, CORNER] - saliency_cues[:, :, 6, CORNER]).mean(),
        top_quarter.mean() - bottom_half.mean(),
    )
    local_maps = standardise(np.dstack(np.broadcast_arrays(*local_cues)))
    global_shape = row_count, column_count, len(global_cues)
    return np.dstack([local_maps, np.broadcast_to(np.array(global_cues, np.float32), global_shape)])


def _shift_rows(values: Array, offset: int) -> Array:
    """Return at each row the value `offset` rows below it, replicating the border."""
    return np.asarray(values[np.clip(np.arange(len(values)) + offset, 0, len(values) - 1)])
