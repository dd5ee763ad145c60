"""Reads and writes the site memory as `memory.npz`, a zip file of arrays without pickles."""

import io
import logging
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from activesearch import files
from activesearch.errors import InputError
from activesearch.geometry import AngularBox, Array, Pose
from activesearch.perceive.novelty import BackgroundFrame
from activesearch.planning.site_memory import SiteMemory
from activesearch.zones.privacy import PrivacyZones

log = logging.getLogger(__name__)

FILE_NAME = "memory.npz"
FORMAT_VERSION = 1
_CORRUPTION_ERRORS = ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile
_NO_PRIVACY_ZONES = repr([])


class MemoryContext(BaseModel, frozen=True):
    """The conditions under which a memory was recorded, which determine the parts that remain valid."""

    calibration: str
    """The id of the calibration."""
    features: str
    """The name of the extractor."""
    privacy: str
    """The `repr` of the list of privacy zones. Frames masked by other zones may show what is now private."""
    margin: float | None = None
    """The privacy margin in degrees. None in a file that an earlier release wrote."""
    fitted: str = ""
    """A digest of the file `search.fitted`, whose weights scale the features."""

    def is_masked_by(self, privacy: PrivacyZones) -> bool:
        """Return whether the frames of this context were masked by `privacy`."""
        return not privacy.zones or self.has_masks(
            privacy.calibration_id, repr([*privacy.zones]), privacy.margin_deg
        )

    def has_masks(self, calibration_id: str, privacy: str, margin_deg: float | None) -> bool:
        """Return whether this context has the zones `privacy`, with a margin of at least `margin_deg`."""
        has_margin = self.margin is None or self.margin >= (margin_deg or 0)
        return has_margin and (self.calibration, self.privacy) == (calibration_id, privacy)


class _FileIndex(BaseModel):
    """The JSON entry `index`. The arrays of the nth label or view have names that end in n."""

    context: MemoryContext
    labels: list[str]
    views: list[Pose]


def save_memory(memory: SiteMemory, state_directory: Path, context: MemoryContext) -> None:
    """Write `memory` atomically. An `OSError` is only logged, because the search works without the file."""
    try:
        _write_file(state_directory / FILE_NAME, memory, context)
    except OSError as error:
        log.warning("%s could not be saved: %s", FILE_NAME, error.strerror)


def load_memory(
    state_directory: Path,
    context: MemoryContext,
    transform_box: Callable[[str, AngularBox], AngularBox | None],
) -> SiteMemory:
    """Return the parts of the stored memory that are valid under `context`, or an empty memory.

    `transform_box(calibration_id, box)` converts a box from an earlier calibration to the current one, or
    returns None to drop it. A corrupt file is renamed with the suffix `.damaged`.
    """
    path = state_directory / FILE_NAME
    if not path.exists():
        return SiteMemory()
    try:
        memory, stored_context = _read_file(path)
    except _CORRUPTION_ERRORS:
        log.warning("%s is corrupt, so the site memory is reset; it is kept as %s.damaged", path, FILE_NAME)
        path.replace(state_directory / f"{FILE_NAME}.damaged")
        return SiteMemory()

    def transform_rows(rows: Array) -> Array:
        boxes = [
            transform_box(stored_context.calibration, AngularBox(row["pan"], row["tilt"], 0, 0))
            for row in rows
        ]
        rows = rows[np.array([box is not None for box in boxes], bool)]
        directions = [(box.pan, box.tilt) for box in boxes if box is not None]
        rows["pan"], rows["tilt"] = np.reshape(directions, (-1, 2)).T
        return np.asarray(rows)

    has_same_features = (stored_context.features, stored_context.fitted) == (context.features, context.fitted)
    has_same_masks = stored_context.has_masks(context.calibration, context.privacy, context.margin)
    is_evidence_valid = has_same_features and (has_same_masks or context.privacy == _NO_PRIVACY_ZONES)
    evidence = memory.evidence if is_evidence_valid else {}
    return SiteMemory(
        evidence={label: transform_rows(rows) for label, rows in evidence.items()},
        detections=transform_rows(memory.detections),
        background_frames=memory.background_frames if has_same_features and has_same_masks else [],
    )


def filter_memory(memory: SiteMemory, context: MemoryContext, privacy: PrivacyZones) -> SiteMemory:
    """Return the parts of `memory`, recorded under `context`, that contain no private data.

    A feature vector can depend on any pixel of its frame, so evidence is kept only from masked frames.
    """

    def filter_rows(rows: Array) -> Array:
        return np.asarray(rows[~privacy.is_private(context.calibration, rows["pan"], rows["tilt"])])

    if privacy.confirmation_reason or not context.is_masked_by(privacy):
        return SiteMemory(detections=filter_rows(memory.detections))
    evidence = {label: filter_rows(rows) for label, rows in memory.evidence.items()}
    return SiteMemory(evidence, filter_rows(memory.detections), memory.background_frames)


def purge_memory_file(state_directory: Path, privacy: PrivacyZones) -> bool:
    """Remove private data from the stored memory, and return whether the file changed."""
    path = state_directory / FILE_NAME
    try:
        memory, context = _read_file(path)
    except FileNotFoundError:
        return False
    except _CORRUPTION_ERRORS:
        path.unlink()
        return True
    filtered = filter_memory(memory, context, privacy)
    if _count_items(filtered) == _count_items(memory):
        return False
    _write_file(path, filtered, context)
    return True


def _count_items(memory: SiteMemory) -> int:
    return len(memory.detections) + len(memory.background_frames) + sum(map(len, memory.evidence.values()))


def _write_file(path: Path, memory: SiteMemory, context: MemoryContext) -> None:
    views = [view for view, _ in memory.background_frames]
    index = _FileIndex(context=context, labels=list(memory.evidence), views=views)
    arrays = {
        "format": np.array(FORMAT_VERSION),
        "index": np.array(index.model_dump_json()),
        "finds": memory.detections,
    }
    arrays |= {f"evidence{number}": rows for number, rows in enumerate(memory.evidence.values())}
    for number, (_, frame) in enumerate(memory.background_frames):
        arrays |= {
            f"jpeg{number}": np.frombuffer(frame.jpeg, np.uint8),
            f"light{number}": frame.log_luminance,
            f"prior{number}": frame.log_prior,
        }
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    files.write_atomic(path, buffer.getvalue())


def _read_file(path: Path) -> tuple[SiteMemory, MemoryContext]:
    with path.open("rb") as file, np.load(file) as arrays:
        if (version := int(arrays["format"])) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}; upgrade activesearch (this release reads {FORMAT_VERSION})"
            )
        index = _FileIndex.model_validate_json(str(arrays["index"]))
        background_frames = []
        for number, view in enumerate(index.views):
            jpeg, log_luminance, log_prior = (arrays[f"{key}{number}"] for key in ("jpeg", "light", "prior"))
            background_frames.append((view, BackgroundFrame(jpeg.tobytes(), log_luminance, log_prior)))
        evidence = {label: arrays[f"evidence{number}"] for number, label in enumerate(index.labels)}
        return SiteMemory(evidence, arrays["finds"], background_frames), index.context
