"""The `bench` command: load datasets, run their tasks and report the metrics."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from activesearch.cli.progress import create_progress_bar
from activesearch.errors import InputError
from activesearch.files import check_writable
from activesearch.geometry import Image
from activesearch.perceive.extractor import Extractor, FeatureMaps
from activesearch.planning.belief_policy import SearchSpec, create_extractor
from activesearch.planning.policy import Policy
from activesearch.planning.settings import SearchSettings
from activesearch.planning.site_memory import SiteMemory
from activesearch_sim.baselines.policies import build_policy
from activesearch_sim.bench import reporting, speedups
from activesearch_sim.bench.datasets import DatasetItem, load_datasets
from activesearch_sim.bench.runner import TaskResult, run_tasks
from activesearch_sim.bench.tasks import BenchmarkConfig, build_tasks
from activesearch_sim.oracle import MIN_PX


@dataclass(frozen=True)
class OutputOptions:
    """Which files to write, and whether to print JSON instead of tables."""

    trace_path: Path | None = None
    html_path: Path | None = None
    as_json: bool = False


class _CachingExtractor:
    """Caches the features of the latest image, since all tasks of an image share one wide frame."""

    def __init__(self, extractor: Extractor) -> None:
        self.length_scales, self.kernel = extractor.length_scales, extractor.kernel
        self._extractor = extractor
        self._cache: tuple[Image, FeatureMaps] | None = None

    def extract_features(self, image: Image) -> FeatureMaps:
        if not (self._cache and np.array_equal(self._cache[0], image)):
            self._cache = image, self._extractor.extract_features(image)
        return self._cache[1]


def check_tasks(items: Sequence[DatasetItem], config: BenchmarkConfig) -> None:
    """Raise `InputError` unless at least one of `items` has a scored target."""
    if not any(build_tasks(item.annotations, config) for item in items):
        raise InputError(
            f"no labelled target needs a zoom and is detectable at --max-zoom {config.max_zoom:g}: none is "
            f"{MIN_PX / config.max_zoom:.3g} to {MIN_PX:g} px long at --sensor-width {config.sensor_width}"
        )


def run_benchmark(
    dataset_paths: Sequence[Path],
    policy_name: str,
    settings: SearchSettings,
    config: BenchmarkConfig,
    keep_memory: bool,
    outputs: OutputOptions,
) -> None:
    """Run and report every task of the datasets. `keep_memory` carries the site memory between images."""
    check_writable(outputs.trace_path, outputs.html_path)
    items = load_datasets(dataset_paths)
    check_tasks(items, config)
    extractor = _CachingExtractor(create_extractor(settings))
    seed_rng = np.random.default_rng(config.seed)

    def create_policy(spec: SearchSpec, memory: SiteMemory) -> Policy:
        return build_policy(policy_name, spec, settings, int(seed_rng.integers(2**32)), memory, extractor)

    async def collect_results() -> list[TaskResult]:
        results = []
        with create_progress_bar() as progress:
            progress_task = progress.add_task("Searching", total=len(items))
            async for image_results in run_tasks(items, create_policy, config, keep_memory):
                results += image_results
                progress.advance(progress_task)
        return results

    metadata = {"policy": policy_name, "features": settings.extractor_name, "warm": keep_memory}
    report_results(asyncio.run(collect_results()), metadata, outputs)


def report_results(results: Sequence[TaskResult], metadata: dict[str, Any], outputs: OutputOptions) -> None:
    """Write the files in `outputs` and print the metrics. `metadata` is merged into the JSON output."""
    policy_name = metadata["policy"]
    if outputs.trace_path:
        write_trace(results, outputs.trace_path)
    if outputs.html_path:
        outputs.html_path.write_text(reporting.render_report(results, policy_name), "utf-8", "replace")
    if outputs.as_json:
        details = {
            "sets": speedups.summarize_by_dataset(results),
            "curves": speedups.compute_recall_curves(results),
        }
        print(json.dumps(metadata | speedups.summarize_results(results) | details))
    else:
        reporting.print_results(results, policy_name)


def write_trace(results: Sequence[TaskResult], path: Path) -> None:
    """Write one JSON line per look to `path`."""
    with path.open("w", encoding="utf-8") as file:
        for result in results:
            task_fields = {"image": result.item.annotations.path.name, "target": result.task.label}
            for pose, time_s in zip(result.looks, result.look_times_s, strict=True):
                file.write(json.dumps(task_fields | {"time_s": time_s} | pose._asdict()) + "\n")
