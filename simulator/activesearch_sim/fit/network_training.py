"""The `train` command: selects the images, and runs the `network` package in a Python that has torch."""

import json
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from activesearch.errors import InputError
from activesearch.models import hub
from activesearch.perceive.label_classes import CLASS_NAMES, get_label_class
from activesearch.perceive.learnt import NETWORK_FILE, SHIPPED_DIRECTORY
from activesearch_sim.bench.datasets import DatasetItem
from activesearch_sim.fit.network.job import ImageRecord, Job

BACKBONE_MODEL = "timm/mobilenetv3_large_100.ra_in1k"
_CAMERA_EXPONENT = 0.7
"""Each of a camera's n images is sampled in proportion to n to the power of minus this."""
_PACKAGE_NAME = "prior_network"
_IMPORT_CHECK = (
    "import importlib.util as u, sys; "
    "sys.exit(not all(map(u.find_spec, ['onnx', 'PIL', 'safetensors', 'torch'])))"
)


@dataclass(frozen=True)
class TrainingOptions:
    python: str
    steps: int
    batch_size: int
    seed: int
    initial_directory: Path | None = SHIPPED_DIRECTORY
    """Holds the network to start from. With None, training starts from `BACKBONE_MODEL`."""


def exclude_items(items: Sequence[DatasetItem], names: Sequence[str]) -> list[DatasetItem]:
    """The items whose camera and dataset are not in `names`."""
    known_names = {name for item in items for name in (item.camera, item.dataset)}
    if unknown_names := set(names) - known_names:
        raise InputError(
            f"--without {min(unknown_names)!r} matches no image; use one of {', '.join(sorted(known_names))}"
        )
    return [item for item in items if not {item.camera, item.dataset} & set(names)]


def build_records(items: Sequence[DatasetItem], dataset_weights: Mapping[str, float]) -> list[ImageRecord]:
    """Each dataset is sampled in proportion to its weight, which is 1 by default."""
    if unknown_names := dataset_weights.keys() - {item.dataset for item in items}:
        raise InputError(f"--weight names {min(unknown_names)!r}, which is not among the training sets")
    image_counts = Counter((item.dataset, item.camera) for item in items)
    totals: dict[str, float] = defaultdict(float)
    for (dataset, _), count in image_counts.items():
        totals[dataset] += count ** (1 - _CAMERA_EXPONENT)
    return [
        ImageRecord(
            path=str(item.annotations.path.resolve()),
            width=item.annotations.width,
            boxes=item.annotations.boxes.tolist(),
            classes=[_get_class_index(label) for label in item.annotations.labels],
            is_crowd=item.annotations.is_crowd.tolist(),
            labelled_classes=sorted(set(map(_get_class_index, item.annotations.categories))),
            weight=image_counts[item.dataset, item.camera] ** -_CAMERA_EXPONENT
            * dataset_weights.get(item.dataset, 1)
            / totals[item.dataset],
        )
        for item in items
    ]


def _get_class_index(label: str) -> int:
    return (*CLASS_NAMES, None).index(get_label_class(label))


def train_network(records: list[ImageRecord], output_directory: Path, options: TrainingOptions) -> None:
    """Write the network to `output_directory`. An earlier one is replaced only if training succeeds."""
    if all(all(record.is_crowd) for record in records):
        raise InputError("the training images have no labelled target")
    initial_file = options.initial_directory and options.initial_directory.resolve() / NETWORK_FILE
    if initial_file and not initial_file.is_file():
        raise InputError(f"--start {options.initial_directory} has no {NETWORK_FILE}")
    if subprocess.run([options.python, "-c", _IMPORT_CHECK], check=False).returncode:
        raise InputError(
            "training needs torch, onnx, safetensors and Pillow: install the `export` extra, or give "
            "--python the Python of an environment that has them"
        )
    backbone_weights = None if initial_file else _download_weights(BACKBONE_MODEL)
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory.resolve(), prefix=".") as temporary:
        directory = Path(temporary)
        shutil.copytree(Path(__file__).with_name("network"), directory / _PACKAGE_NAME)
        job = Job(records, NETWORK_FILE, options.steps, options.batch_size, options.seed, NETWORK_FILE)
        if initial_file:
            shutil.copyfile(initial_file, directory / NETWORK_FILE)
        else:
            job = replace(job, initial_network=None, backbone_weights=backbone_weights)
        _run_job(job, directory, options.python)
        (directory / NETWORK_FILE).replace(output_directory / NETWORK_FILE)


def _download_weights(model: str) -> str:
    hub.cap_timeouts()
    return str(hub.download_model(model) / "model.safetensors")


def _run_job(job: Job, directory: Path, python: str) -> None:
    """Progress goes to this process's standard output."""
    (directory / "job.json").write_text(json.dumps(asdict(job)), "utf-8")
    command = [str(Path(shutil.which(python) or python).absolute()), "-m", _PACKAGE_NAME, "job.json"]
    process = subprocess.run(
        command, cwd=directory, stderr=subprocess.PIPE, text=True, errors="replace", check=False
    )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise InputError(f"training failed: {cause}")
