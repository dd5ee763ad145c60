"""Loads and saves the site memory, and records under which privacy zones its frames were masked."""

import hashlib
from pathlib import Path

from activesearch.clock import Clock
from activesearch.errors import InputError
from activesearch.planning.settings import SearchSettings
from activesearch.planning.site_memory import SiteMemory
from activesearch.planning.site_memory_store import MemoryContext, filter_memory, load_memory, save_memory
from activesearch.zones.privacy import PrivacyZones
from activesearch.zones.store import ZoneStore

_SAVE_INTERVAL_S = 3600.0
_MIXED_PRIVACY = "mixed"
"""A `MemoryContext.privacy` that equals no list of zones, for frames masked by several lists."""


class PersistentMemory:
    """Owns `memory` and its file. Not thread-safe. Without a `state_directory` nothing is stored."""

    def __init__(
        self, state_directory: Path | None, settings: SearchSettings, zone_store: ZoneStore, clock: Clock
    ) -> None:
        self._state_directory = state_directory
        self._zone_store = zone_store
        self._clock = clock
        self._extractor_name = settings.extractor_name
        self._fitted_digest = _compute_digest(settings.fitted)
        self._last_save_time = clock.now()
        self._context = self._build_context(zone_store.get_saved_privacy())
        self.memory = SiteMemory()
        if state_directory:
            self.memory = load_memory(state_directory, self._context, zone_store.transform_box)

    def reset(self) -> None:
        self.memory = SiteMemory()

    def apply_privacy_zones(self) -> None:
        """Replace `memory` by a copy without what the saved privacy zones cover, and save it."""
        privacy = self._zone_store.get_saved_privacy()
        self.memory = filter_memory(self.memory, self._context, privacy)
        context = self._build_context(privacy)
        if context != self._context:
            self._context = context
            self.memory.background_frames = []
        self.save()

    def record_frame_privacy(self) -> None:
        """Call it for every captured frame. It records if the zones changed after `apply_privacy_zones`."""
        if self._context != self._build_context(self._zone_store.get_saved_privacy()):
            self._context = self._context.model_copy(update={"privacy": _MIXED_PRIVACY})

    def save(self) -> None:
        """Write `memory`, without what the current privacy zones cover."""
        self._last_save_time = self._clock.now()
        if self._state_directory:
            with self._zone_store.write_lock:
                public_memory = filter_memory(self.memory, self._context, self._zone_store.privacy)
                save_memory(public_memory, self._state_directory, self._context)

    def save_if_due(self, time: float) -> None:
        if time - self._last_save_time > _SAVE_INTERVAL_S:
            self.save()

    def _build_context(self, privacy: PrivacyZones) -> MemoryContext:
        return MemoryContext(
            calibration=privacy.calibration_id,
            features=self._extractor_name,
            privacy=repr([*privacy.zones]),
            margin=privacy.margin_deg if privacy.zones else 0.0,
            fitted=self._fitted_digest,
        )


def _compute_digest(path: Path | None) -> str:
    """Hash the file at `path`, or the networks in the directory at `path`."""
    if not path:
        return ""
    try:
        files = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    except OSError as error:
        raise InputError(f"search.fitted: cannot read {path}: {error.strerror}") from None
