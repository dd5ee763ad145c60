"""Downloads a model, exports it to ONNX, verifies the export against torch, and installs it."""

import subprocess
import tempfile
from itertools import batched
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from activesearch.errors import InputError
from activesearch.geometry import Array
from activesearch.models import hub, huggingface, store
from activesearch.models.detection import DetectionModel
from activesearch.models.runtime import Network

_CHECK_EXPORT_TOOLS_SCRIPT = (
    "import importlib.util, sys; "
    "sys.exit(not all(map(importlib.util.find_spec, ['onnx', 'torch', 'transformers'])))"
)
_MAX_OUTPUT_ERROR = 0.05
_MIN_MATCHING_ROW_FRACTION = 0.9


def prepare_model(model: str, models_directory: Path, export_python: str) -> Path:
    """Export `model`, a hub name or a directory of weights, and return its path in `models_directory`.

    `export_python` is the interpreter of an environment with torch, transformers and onnx.
    """
    if subprocess.run([export_python, "-c", _CHECK_EXPORT_TOOLS_SCRIPT], check=False).returncode:
        raise InputError(
            "preparing a model needs torch, transformers and onnx: install the `export` extra, or set "
            "--python to the interpreter of an environment that has them"
        )
    hub.cap_timeouts()
    source_directory = _fetch_source(model)
    metadata = huggingface.build_metadata(source_directory)
    output_directory = models_directory / store.get_directory_name(model)
    models_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=models_directory, prefix=".") as temporary_name:
        staging_directory = Path(temporary_name)
        metadata_file = staging_directory / store.METADATA_FILE
        metadata_file.write_text(metadata.model_dump_json(), encoding="utf-8")
        _run_export(model, export_python, source_directory, staging_directory)
        metadata = _verify_export(model, staging_directory)
        metadata_file.write_text(metadata.model_dump_json(indent=1), encoding="utf-8")
        if metadata.kind == "detector":
            _check_detection(model, staging_directory)
        output_directory.mkdir(exist_ok=True)
        # The metadata is removed first and written last, so its presence means that the model is complete.
        (output_directory / store.METADATA_FILE).unlink(missing_ok=True)
        for name in (store.NETWORK_FILE, store.METADATA_FILE):
            (staging_directory / name).replace(output_directory / name)
    return output_directory


def _fetch_source(model: str) -> Path:
    """Return the directory with the weights of `model`. Download them unless `model` is a directory."""
    directory = Path(model).expanduser()
    if not directory.is_dir():
        directory = hub.download_model(model)
    for pattern in (huggingface.CONFIG, huggingface.PREPROCESSOR_CONFIG, "*.safetensors"):
        if not any(directory.glob(pattern)):
            raise InputError(f"{model} has no {pattern}, so it is not a Hugging Face vision model")
    return directory


def _run_export(model: str, export_python: str, source_directory: Path, output_directory: Path) -> None:
    script = Path(__file__).with_name("export.py")
    command = [export_python, "-P", str(script), str(source_directory), str(output_directory)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise InputError(f"cannot export {model} as an object detector or DINOv2: {cause}")


def _verify_export(model: str, directory: Path) -> store.ModelMetadata:
    """Compare the export in `directory` with torch's sample outputs, and return its final metadata.

    A detector that matches only at the size at which it was traced gets that size as its fixed `size`.
    """
    metadata = store.ModelMetadata.model_validate_json((directory / store.METADATA_FILE).read_bytes())
    metadata.source = store.get_directory_name(model) if Path(model).is_dir() else model
    network = Network(directory / store.NETWORK_FILE, "cpu")
    with np.load(directory / "samples.npz") as archive:
        samples = list(batched(archive.values(), 2, strict=True))
    matches = [_matches_torch(network, input_tensor, expected) for input_tensor, expected in samples]
    if not matches[0] or (metadata.kind == "features" and not all(matches)):
        raise InputError(f"the outputs of the export of {model} differ from those of torch")
    if not all(matches):
        traced_height, traced_width = samples[0][0].shape[2:]
        metadata.size, metadata.resize = (traced_width, traced_height), None
    return metadata


def _check_detection(model: str, directory: Path) -> None:
    """Load the export as a worker does, and run it on a 16:9 frame."""
    try:
        detector = DetectionModel(str(directory / store.NETWORK_FILE), input_px=800, runtime="cpu")
        detector.detect(np.random.default_rng(0).integers(0, 256, (450, 800, 3), np.uint8), min_score=0.5)
    except Exception as error:  # The runtime's errors have no common base class.
        cause = " ".join(str(error).split())[-300:]
        raise InputError(f"the export of {model} fails on an 800 × 450 frame: {cause}") from error


def _matches_torch(network: Network, input_tensor: Array, expected: Array) -> bool:
    try:
        output = np.concatenate(network(input_tensor), axis=-1)
    except Exception:  # noqa: BLE001 (the runtime's errors have no common base class)
        return False
    if output.shape != expected.shape:
        return False
    # Some detectors sort their queries, so rows with nearly equal scores may be reordered or truncated.
    row_errors = cdist(expected[0], output[0], "chebyshev").min(axis=1)
    return bool((row_errors < _MAX_OUTPUT_ERROR).mean() >= _MIN_MATCHING_ROW_FRACTION)
