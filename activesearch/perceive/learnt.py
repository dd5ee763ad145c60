"""The default extractor: a convolutional network that outputs target rates by class, and an embedding."""

import math
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from activesearch.errors import InputError
from activesearch.geometry import Array, Image
from activesearch.models.runtime import Network, to_input_tensor
from activesearch.perceive.cells import CELL_PX, CELLS_PER_LONG_SIDE, blur, get_cell_counts, resize
from activesearch.perceive.extractor import FeatureMaps
from activesearch.perceive.label_classes import CLASS_NAMES
from activesearch.search.kernel import Kernel

SHIPPED_DIRECTORY = Path(__file__).with_name("fits")
NETWORK_FILE = "prior.onnx"
"""The file that `activesearch-sim train` writes."""
SIZES = 2 * 2 ** (np.arange(11) / 2)
"""The target sizes of the network's outputs, in pixels at the standard resolution."""
_RATE_CHANNEL_COUNT = (len(CLASS_NAMES) + 1) * len(SIZES)
_EMBEDDING_SIZE, _APPEARANCE_SIZE = 16, 24
_INPUT_CELL_PX = 12
_CELL_COUNT_MULTIPLE = 4
"""Makes the input a multiple of the backbone's stride of 16 px."""
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LOG_RATE_RANGE = -30.0, 5.0
_CLUTTER_SIGMA_CELLS = 3.0

FEATURE_GROUPS = {
    # Dimensions, then the broad and narrow length scales as a root mean square of standard deviations.
    "embedding": (_EMBEDDING_SIZE, 2.1, 0.9),
    "appearance": (_APPEARANCE_SIZE, 2.0, 1.5),
    "classes": (len(CLASS_NAMES), 2.0, math.inf),
    "rate": (1, 3.8, math.inf),
    "colour": (3, 2.4, 1.4),
    "surroundings": (3, 2.1, 1.4),
}
_KERNEL = Kernel(
    look=2.6, twin=3.7, size=0.56, size_height=2.8, size_look=10.3, pan_width=13.3, tilt_width=2.4
)


class Learnt:
    """An `Extractor`. `fitted` is a directory from `activesearch-sim train`; by default, the bundled one."""

    kernel = _KERNEL

    def __init__(self, fitted: Path | None = None) -> None:
        self._directory = fitted or SHIPPED_DIRECTORY

    @cached_property
    def length_scales(self) -> Array:
        counts, *scales = np.transpose(list(FEATURE_GROUPS.values()))
        return np.repeat(scales * np.sqrt(counts), counts.astype(int), axis=1)

    @cached_property
    def _network(self) -> Network:
        file = self._directory / NETWORK_FILE
        if not file.is_file():
            raise InputError(
                f"{self._directory} has no {NETWORK_FILE}; expected the output of `activesearch-sim train`"
            )
        network = Network(file, "cpu")
        if list(network.output_indices) != ["outputs", "hidden"]:
            raise InputError(f"{file} is not from `activesearch-sim train`: it has other outputs")
        return network

    def extract_features(self, image: Image) -> FeatureMaps:
        multiple = _CELL_COUNT_MULTIPLE
        columns, rows = (max(round(count / multiple), 1) * multiple for count in get_cell_counts(image))
        resized = resize(image, (columns * _INPUT_CELL_PX, rows * _INPUT_CELL_PX))
        pixels = to_input_tensor(resized, _IMAGENET_MEAN, _IMAGENET_STD)
        outputs, hidden = (maps[0].transpose(1, 2, 0) for maps in self._network(pixels))
        log_rates = outputs[..., :_RATE_CHANNEL_COUNT].clip(*_LOG_RATE_RANGE)
        rates = np.exp(log_rates).reshape(rows, columns, -1, len(SIZES))
        log_totals = np.log(rates.sum(axis=3))
        colour = resize(cv2.cvtColor(resized.astype(np.float32) / 255, cv2.COLOR_BGR2YCrCb), (columns, rows))
        groups = {
            "embedding": outputs[..., _RATE_CHANNEL_COUNT:],
            "appearance": hidden.reshape(rows, columns, -1, _APPEARANCE_SIZE).sum(axis=2),
            "classes": log_totals[..., :-1] - log_totals[..., -1:],
            "rate": log_totals[..., -1:],
            "colour": colour,
            "surroundings": blur(colour, 1.5),
        }
        return FeatureMaps(
            prior=_suppress_clutter(rates[:, :, -1]),
            sizes=SIZES * max(image.shape[:2]) / (CELLS_PER_LONG_SIDE * CELL_PX),
            features=np.dstack([groups[name] for name in FEATURE_GROUPS]),
            class_priors={name: rates[:, :, index] for index, name in enumerate(CLASS_NAMES)},
        )


def _suppress_clutter(rates: Array) -> Array:
    """Divide `rates` by the sum of their local and overall means, keeping their sum.

    An unknown label is more likely an isolated object than one of a dense field of known ones, like a crowd.
    """
    totals = rates.sum(axis=2)
    suppressed = rates / (blur(totals, _CLUTTER_SIGMA_CELLS) + totals.mean())[..., None]
    return np.asarray(suppressed * (totals.sum() / suppressed.sum()))
