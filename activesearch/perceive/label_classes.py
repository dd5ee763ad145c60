"""Maps detector labels to the classes that the prior network knows."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from activesearch.perceive.extractor import FeatureMaps

CLASS_NAMES = "person", "vehicle", "boat"
"""In the order of the network's outputs."""
_LABELS_BY_CLASS = {
    "person": "person people pedestrian human man men woman women child children player worker swimmer",
    "vehicle": "vehicle landvehicle smallvehicle largevehicle car automobile truck lorry bus buses "
    "minibus van pickup suv taxi motorcycle motorbike",
    "boat": "boat ship vessel watercraft sailboat motorboat speedboat fishingboat yacht ferry ferries barge "
    "kayak canoe jetski",
}
_CLASS_BY_LABEL = {label: name for name, labels in _LABELS_BY_CLASS.items() for label in labels.split()}


def get_label_class(label: str) -> str | None:
    """The name in `CLASS_NAMES` for `label`, or None. Case, separators and a plural s are ignored."""
    key = re.sub(r"[\s_-]+", "", label.casefold())
    return _CLASS_BY_LABEL.get(key) or _CLASS_BY_LABEL.get(key.removesuffix("s"))


def select_class_priors(feature_maps: FeatureMaps, labels: Iterable[str]) -> FeatureMaps:
    """Return `feature_maps` with `prior` mixed from the priors of `labels`, and only their `class_priors`.

    Each class contributes the root of its expected count, so that a common class does not hide a rare one.
    With a single class, `prior` is that class's and `class_priors` is empty.
    """
    available = feature_maps.class_priors
    classes = {name if name and name in available else "" for name in map(get_label_class, labels)} or {""}
    priors = {name: available.get(name, feature_maps.prior) for name in sorted(classes)}
    if len(priors) == 1:
        return replace(feature_maps, prior=priors.popitem()[1], class_priors={})
    mixture = np.sum([prior / np.sqrt(prior.sum()) for prior in priors.values()], axis=0)
    return replace(
        feature_maps, prior=mixture, class_priors={name: prior for name, prior in priors.items() if name}
    )
