"""The fitted parameters of an extractor: log-linear prior weights, length scales and kernel variances."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from activesearch.errors import InputError, get_first_issue
from activesearch.geometry import Array
from activesearch.perceive.extractor import FeatureMaps
from activesearch.search.kernel import Kernel

COMPONENT_COUNT = 4
"""The prior is a mixture of this many latent target classes. Results soon identify the relevant one."""
NARROW_SCALE_KEY = "twins"
"""The key in `widths` of the length scale of the kernel's narrow appearance term."""
_NARROW_GROUP = "histograms"
"""The only feature group that the narrow term uses."""
_MIN_RELATIVE_LOGIT = -40


@dataclass(frozen=True)
class RawFeatures:
    """The measurements of a frame before fitted weights are applied. Maps are shaped (rows, columns, ...).

    A cue is an input of the prior. A feature is an input of the kernel.
    """

    sizes: Array
    """Target sizes in frame pixels."""
    size_ranks: Array
    """The standardised index of each size, from about -1.5 to 1.5 at any sensor resolution."""
    scale_dependent: Array
    """Cues per size, shaped (rows, columns, sizes, cues)."""
    scale_independent: Array
    """Cues common to all sizes, shaped (rows, columns, cues)."""
    ridge_penalties: Array
    """The L2 penalty on the weights of each scale-dependent cue, then of each scale-independent cue."""
    feature_groups: dict[str, Array]
    """Features by group name. The dimensions of a group have one length scale."""


def build_weight_basis(size_ranks: Array) -> Array:
    """Return the coefficient of each column of the weights, shaped (sizes, columns, components).

    A cue has a constant, a linear and a quadratic weight in the size rank, and one more weight per component.
    """
    polynomial = np.stack([np.ones_like(size_ranks), size_ranks, size_ranks**2 - 1], axis=1)
    common = polynomial[..., None].repeat(COMPONENT_COUNT, axis=2)
    one_hot = np.broadcast_to(np.eye(COMPONENT_COUNT), (len(size_ranks), COMPONENT_COUNT, COMPONENT_COUNT))
    return np.concatenate([common, one_hot], axis=1).astype(np.float32)


class PriorModel(BaseModel, frozen=True, allow_inf_nan=False):
    """The JSON file that `activesearch-sim fit` writes. The field names are its keys."""

    version: Literal[1] = 1
    features: str
    """The name of the extractor."""
    weights: list[list[float]]
    """One row per cue, with the columns that `build_weight_basis` defines."""
    groups: dict[str, Annotated[int, Field(gt=0, le=10_000)]]
    """The dimension count of each feature group."""
    widths: dict[str, PositiveFloat]
    """The length scale of each group, as a root mean square difference in standard deviations."""
    kernel: Kernel

    @classmethod
    def load(cls, path: Path, features: str) -> PriorModel:
        """Read the file at `path`. Raise `InputError` unless it is valid for the extractor `features`."""
        try:
            model = cls.model_validate_json(path.read_text("utf-8-sig", "replace"), extra="forbid")
        except ValidationError as error:
            issue = get_first_issue(error)
            raise InputError(f"{path} is not a version 1 file from `activesearch-sim fit`: {issue}") from None
        if model.features != features:
            raise InputError(f"{path} was fitted for {model.features} features, not {features}")
        if missing_keys := {NARROW_SCALE_KEY, *model.groups} - model.widths.keys():
            raise InputError(
                f"{path}: `widths` lacks {', '.join(sorted(missing_keys))}; run `activesearch-sim fit` again"
            )
        column_count = build_weight_basis(np.zeros(1)).shape[1]
        if {len(row) for row in model.weights} != {column_count}:
            raise InputError(f"{path}: every row of `weights` must have {column_count} numbers")
        for name, value in asdict(model.kernel).items():
            if not 0 <= value < np.inf or (value == 0 and name.endswith("_width")):
                raise InputError(f"{path}: kernel.{name} is {value:g}; expected a finite positive number")
        return model

    @cached_property
    def length_scales(self) -> Array:
        """`widths` expanded to one value per dimension, as `Extractor.length_scales` defines it."""
        dimension_counts = np.array(list(self.groups.values()))
        broad = [self.widths[name] for name in self.groups]
        narrow = [self.widths[NARROW_SCALE_KEY] if name == _NARROW_GROUP else np.inf for name in self.groups]
        return np.repeat([broad, narrow] * np.sqrt(dimension_counts), dimension_counts, axis=1)

    def apply(self, raw_features: RawFeatures) -> FeatureMaps:
        """Return the prior and features. Raise `InputError` if this model does not match `raw_features`."""
        cue_count = raw_features.scale_dependent.shape[-1] + raw_features.scale_independent.shape[-1]
        if len(self.weights) != cue_count:
            raise InputError(
                f"the `fitted` file has {len(self.weights)} rows of `weights`, but {self.features} features "
                f"have {cue_count} cues; run `activesearch-sim fit` again"
            )
        prior, feature_groups = compute_prior(np.array(self.weights, np.float32), raw_features)
        if self.groups != {name: values.shape[-1] for name, values in feature_groups.items()}:
            raise InputError(
                f"the `groups` of the `fitted` file are not those of {self.features} features; "
                "run `activesearch-sim fit` again"
            )
        features = np.dstack([feature_groups[name] for name in self.groups])
        return FeatureMaps(prior, raw_features.sizes, features)


def compute_prior(weights: Array, raw_features: RawFeatures) -> tuple[Array, dict[str, Array]]:
    """Return the prior by cell and size, and the feature groups, including two derived from the prior."""
    split = raw_features.scale_dependent.shape[-1]
    dependent_sums = raw_features.scale_dependent @ weights[:split]
    independent_sums = raw_features.scale_independent @ weights[split:]
    sums = dependent_sums + independent_sums[:, :, None]
    logits = np.einsum("yxsc,sck->yxsk", sums, build_weight_basis(raw_features.size_ranks), optimize=True)
    rates = np.exp(np.maximum(logits - logits.max(), _MIN_RELATIVE_LOGIT))
    log_component_rates = np.log(rates.sum(axis=2))
    log_total_rate = np.log(rates.sum(axis=(2, 3)))[..., None]
    derived_groups = {
        "kinds": log_component_rates - log_component_rates.mean(axis=2, keepdims=True),
        "prior": log_total_rate - log_total_rate.mean(),
    }
    return rates.sum(axis=3), raw_features.feature_groups | derived_groups
