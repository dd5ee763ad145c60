"""The `fit` command: fit a `PriorModel` to labelled datasets, or cross-validate it by camera."""

import asyncio
import json
import shelve
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
from rich.progress import Progress

from activesearch import images, plugins
from activesearch.cli.progress import create_progress_bar
from activesearch.errors import InputError
from activesearch.files import check_writable
from activesearch.geometry import Pose
from activesearch.perceive.classic import Classic
from activesearch.perceive.prior_model import NARROW_SCALE_KEY, PriorModel, RawFeatures, compute_prior
from activesearch.perceive.prior_training import fit_prior_weights
from activesearch.planning.belief_policy import BeliefPolicy
from activesearch.search.kernel import Kernel
from activesearch_sim.bench.benchmark import OutputOptions, check_tasks, report_results
from activesearch_sim.bench.datasets import DatasetItem, load_datasets
from activesearch_sim.bench.runner import TaskResult, build_search_spec, run_task
from activesearch_sim.bench.tasks import BenchmarkConfig, Task, build_tasks
from activesearch_sim.fit.kernel import fit_kernel
from activesearch_sim.fit.prior import build_training_sample
from activesearch_sim.fit.rollouts import BlankScene, PrecomputedExtractor, record_rollout
from activesearch_sim.scenes.rendering import Still

_INITIAL_LENGTH_SCALES = {"layout": 1.2, "kinds": 1.6, "colour": 1.6, NARROW_SCALE_KEY: 0.75}
_DEFAULT_INITIAL_LENGTH_SCALE = 2.5


class Trainer:
    """Fits and evaluates models on any subset of the images whose features are in `raw_features`."""

    def __init__(
        self, extractor_name: str, config: BenchmarkConfig, raw_features: Mapping[str, RawFeatures]
    ) -> None:
        self._extractor_name, self._config, self._raw_features = extractor_name, config, raw_features

    def fit_model(self, items: Sequence[DatasetItem]) -> PriorModel:
        """Fit the prior, then fit the kernel to searches that start from that prior."""
        samples = [
            build_training_sample(
                item.annotations, item.camera, self._get_raw_features(item), self._config.sensor_width
            )
            for item in items
        ]
        weights = [[float(f"{value:.3g}") for value in row] for row in fit_prior_weights(samples)]
        _, feature_groups = compute_prior(np.array(weights, np.float32), self._get_raw_features(items[0]))
        initial_model = PriorModel(
            features=self._extractor_name,
            weights=weights,
            groups={name: values.shape[2] for name, values in feature_groups.items()},
            widths={
                name: _INITIAL_LENGTH_SCALES.get(name, _DEFAULT_INITIAL_LENGTH_SCALE)
                for name in (*feature_groups, NARROW_SCALE_KEY)
            },
            kernel=Kernel(),
        )
        rollouts = [
            asyncio.run(record_rollout(item, task, extractor))
            for item, task, extractor in self._iterate_tasks(items, initial_model)
        ]
        return fit_kernel(rollouts, initial_model)

    def evaluate_model(self, items: Sequence[DatasetItem], model: PriorModel) -> list[TaskResult]:
        """Return the results of a single-pass search of each task of `items` with `model`."""
        results = []
        for item, task, extractor in self._iterate_tasks(items, model):
            policy = BeliefPolicy(build_search_spec(self._config, item, task.label), extractor)
            results.append(asyncio.run(run_task(item, task, BlankScene(task), policy, 0)))
        return results

    def _get_raw_features(self, item: DatasetItem) -> RawFeatures:
        return self._raw_features[_get_cache_key(item)]

    def _iterate_tasks(
        self, items: Sequence[DatasetItem], model: PriorModel
    ) -> Iterator[tuple[DatasetItem, Task, PrecomputedExtractor]]:
        for item in items:
            feature_maps = model.apply(self._get_raw_features(item))
            extractor = PrecomputedExtractor(feature_maps, model.length_scales, model.kernel)
            for task in build_tasks(item.annotations, self._config):
                yield item, task, extractor


def _get_cache_key(item: DatasetItem) -> str:
    return ascii(item.annotations.path)


def _list_cameras(items: Sequence[DatasetItem]) -> list[str]:
    return list(dict.fromkeys(item.camera for item in items))


def load_training_items(
    dataset_paths: Sequence[Path], excluded_cameras: Sequence[str], config: BenchmarkConfig
) -> list[DatasetItem]:
    """Return the images that have a scored target, except those from `excluded_cameras`."""
    items = load_datasets(dataset_paths)
    cameras = _list_cameras(items)
    if unknown := set(excluded_cameras) - set(cameras):
        raise InputError(f"--without {min(unknown)!r} matches no image; the cameras are {', '.join(cameras)}")
    items = [
        item
        for item in items
        if item.camera not in excluded_cameras and build_tasks(item.annotations, config)
    ]
    check_tasks(items, config)
    return items


@contextmanager
def _open_trainer(
    items: Sequence[DatasetItem], extractor_name: str, config: BenchmarkConfig, progress: Progress
) -> Iterator[Trainer]:
    """Compute the raw features of `items`. They take megabytes per image, so they are cached on disk."""
    extractor = plugins.load("features", extractor_name)()
    if not isinstance(extractor, Classic):
        raise InputError(
            f"--features {extractor_name} cannot be fitted; expected classic or deep, or use `train`"
        )
    with tempfile.TemporaryDirectory() as directory, shelve.open(f"{directory}/frames") as cache:
        for item in progress.track(items, description="Extracting features"):
            scene = Still(images.read(item.annotations.path), config.hfov)
            wide_image = scene.render(config.build_rig(item.annotations).lens, Pose())
            cache[_get_cache_key(item)] = extractor.compute_raw_features(wide_image)
        yield Trainer(extractor_name, config, cache)


def train_model(
    items: Sequence[DatasetItem],
    extractor_name: str,
    config: BenchmarkConfig,
    output_path: Path,
    as_json: bool,
) -> None:
    """Fit a model to all of `items`, and write it to `output_path`."""
    check_writable(output_path)
    with create_progress_bar() as progress, _open_trainer(items, extractor_name, config, progress) as trainer:
        progress.add_task("Fitting", total=None)
        model = trainer.fit_model(items)
    output_path.write_text(model.model_dump_json() + "\n", "utf-8")
    if as_json:
        summary = {"file": str(output_path), "pictures": len(items), "cameras": _list_cameras(items)}
        print(json.dumps(summary | asdict(model.kernel)))
    else:
        print(
            f"Fitted to {len(items)} images. Use it with --fitted {output_path}, or `fitted` under [search]."
        )


def cross_validate_model(
    items: Sequence[DatasetItem], extractor_name: str, config: BenchmarkConfig, outputs: OutputOptions
) -> None:
    """Report the benchmark's metrics, searching each camera's images with a model fitted to the others."""
    check_writable(outputs.trace_path, outputs.html_path)
    cameras = _list_cameras(items)
    if len(cameras) < 2:
        raise InputError(
            f"--cross-validate needs 2 or more cameras, got {cameras[0]!r}; use a directory per camera"
        )
    results = []
    with create_progress_bar() as progress, _open_trainer(items, extractor_name, config, progress) as trainer:
        for camera in progress.track(cameras, description="Cross-validating"):
            model = trainer.fit_model([item for item in items if item.camera != camera])
            results += trainer.evaluate_model([item for item in items if item.camera == camera], model)
    report_results(results, {"policy": "vsle", "features": extractor_name, "held_out": cameras}, outputs)
