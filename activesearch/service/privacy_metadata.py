"""Builds the privacy gate from a state directory, where no running search can supply it."""

import logging
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from activesearch.camera import calibration
from activesearch.service.config import Config
from activesearch.service.event_reader import EventReader
from activesearch.service.privacy import PrivacyGate
from activesearch.service.store import EventStore
from activesearch.wire.events import Event
from activesearch.zones import zone_file
from activesearch.zones.loading import load_privacy_zones
from activesearch.zones.privacy import PrivacyZones
from activesearch.zones.zone import Zone

log = logging.getLogger(__name__)

MOUNT_EPOCH_KEY = "mount_epoch"
"""The metadata key for the number of confirmed mount moves."""
CONFIGURED_PRIVACY_KEY = "configured_privacy"
"""The metadata key for the config's zones. The zones file has them only after the search has started."""


class _ConfiguredPrivacy(BaseModel):
    zones: list[Zone]
    extra_margin: float


def dump_configured_privacy(config: Config) -> str:
    """Return the value to store under `CONFIGURED_PRIVACY_KEY`."""
    return _ConfiguredPrivacy(zones=config.zones, extra_margin=config.patrol.privacy_margin).model_dump_json()


def load_gate(config: Config, store: EventStore) -> PrivacyGate:
    """Return the gate for the zones of `config` and the operator's zones in its state directory."""
    privacy = load_privacy_zones(config.state_dir, config.zones, config.patrol.privacy_margin)
    return PrivacyGate(privacy, _parse_mount_epoch(store.get_metadata(MOUNT_EPOCH_KEY)))


class StoredGates:
    """The gates of a state directory that is read without its config. They reload when a daemon edits it."""

    def __init__(self, state_directory: Path, reader: EventReader) -> None:
        self._state_directory = state_directory
        self._reader = reader
        self._version: object = None
        self._gates: list[PrivacyGate] = []

    def filter_event(self, event: Event) -> Event:
        """Return `event` as the current zones permit it to be sent."""
        self._reload_if_changed()
        for gate in self._gates:
            [event] = gate.filter_events([event], for_storage=gate is not self._gates[-1])
        return event

    def _reload_if_changed(self) -> None:
        query = "SELECT key, value FROM notes WHERE key IN (?, ?)"
        metadata = dict(self._reader.read_available_rows(query, MOUNT_EPOCH_KEY, CONFIGURED_PRIVACY_KEY))
        paths = [self._state_directory / name for name in (zone_file.FILE_NAME, calibration.FILE_NAME)]
        stats = [path.stat() for path in paths if path.exists()]
        version = metadata, [(stat.st_ino, stat.st_mtime_ns) for stat in stats]
        if version == self._version:
            return
        mount_epoch = _parse_mount_epoch(metadata.get(MOUNT_EPOCH_KEY))
        snapshots = self._load_snapshots(metadata.get(CONFIGURED_PRIVACY_KEY))
        self._version = version
        self._gates = [PrivacyGate(snapshot, mount_epoch) for snapshot in snapshots]
        if reasons := [
            snapshot.confirmation_reason for snapshot in snapshots if snapshot.confirmation_reason
        ]:
            log.warning("crops and text are withheld: %s", reasons[0])

    def _load_snapshots(self, configured_json: Any) -> list[PrivacyZones]:
        if configured_json is None:
            return [load_privacy_zones(self._state_directory)]
        try:
            configured = _ConfiguredPrivacy.model_validate_json(configured_json)
        except ValueError:
            reason = f"the metadata {CONFIGURED_PRIVACY_KEY!r} is corrupt; start the daemon once"
            return [PrivacyZones(confirmation_reason=reason)]
        # Either the zones file or the metadata may be the newer, so both apply.
        snapshots = (
            load_privacy_zones(self._state_directory, zones, configured.extra_margin)
            for zones in (None, configured.zones)
        )
        return list(dict.fromkeys(snapshots))


def _parse_mount_epoch(value: Any) -> int:
    """Return -1, which no earlier event has, if `value` is corrupt."""
    if value is None:
        return 0
    return value if isinstance(value, int) else -1
