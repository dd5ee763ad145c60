"""The feature extractor protocol and its result. `docs/extractors.md` explains how to implement it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from activesearch.geometry import Array, Image
from activesearch.search.kernel import Kernel


@dataclass(frozen=True)
class FeatureMaps:
    """The prior and features of a wide frame: float32 maps of the whole frame, each at any resolution."""

    prior: Array
    """The relative density of targets, shaped (height, width, sizes). It need not be normalised."""
    sizes: Array
    """The target size of each channel of `prior`: the longer side in frame pixels, ascending."""
    features: Array
    """The appearance at each location, shaped (height, width, dimensions)."""
    class_priors: Mapping[str, Array] = field(default_factory=dict)
    """Priors for some of `label_classes.CLASS_NAMES`, in the shape and unit of `prior`. Any other label uses
    `prior`."""


class Extractor(Protocol):
    """Built by an `activesearch.features` entry point, which is passed `search.fitted` if that is set."""

    @property
    def length_scales(self) -> Array:
        """The length scales of the kernel's broad (row 0) and narrow (row 1) appearance terms.

        The shape is (2, dimensions) and the unit is the feature's standard deviation. Infinity excludes a
        dimension from a term.
        """

    @property
    def kernel(self) -> Kernel:
        """The covariance hyperparameters for these features."""

    def extract_features(self, image: Image) -> FeatureMaps:
        """Return the prior and features of `image`, a wide frame in 8-bit BGR."""
