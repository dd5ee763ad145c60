"""Selects the detections that have a target label and lie in a monitored direction."""

from collections.abc import Collection, Iterable

from activesearch.geometry import AngularBox, Lens, Pose
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.labels import resolve_labels
from activesearch.recognize.protocol import Hit, Needs
from activesearch.zones.store import ZoneStore
from activesearch.zones.zone import is_monitored


def compute_thresholds(needs: Needs, settings: SearchSettings) -> dict[str, float]:
    """Return the score threshold of each target label. An entry in `settings.thresholds` adds no target."""
    labels = resolve_labels(needs, settings.targets) or needs.labels
    overrides = {resolve_labels(needs, [label])[0]: value for label, value in settings.thresholds.items()}
    return {label: overrides.get(label, settings.threshold) for label in labels}


class TargetFilter:
    """Applies `labels` and the current zones of `zone_store`. It has no state of its own."""

    def __init__(self, labels: Collection[str], lens: Lens, zone_store: ZoneStore) -> None:
        self._labels = labels
        self._lens = lens
        self._zone_store = zone_store

    def is_target(self, label: str, angular_box: AngularBox) -> bool:
        """Return whether `label` is a target label and the centre of `angular_box` is monitored."""
        zones = self._zone_store.all_zones
        return label in self._labels and bool(is_monitored(zones, angular_box.pan, angular_box.tilt))

    def filter_detections(self, pose: Pose, hits: Iterable[Hit]) -> list[Hit]:
        """Return the `hits` of a frame at `pose` that satisfy `is_target`, whatever their score."""
        hits = [hit for hit in hits if hit.label in self._labels]
        if not self._zone_store.all_zones:
            return hits
        return [hit for hit in hits if self.is_target(hit.label, self._lens.to_angular_box(pose, hit.box))]
