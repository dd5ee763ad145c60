"""Measures the speed-up with each component of the search disabled, and with immediate or noisy results.

python -m benchmarks.ablation learnt|classic|deep DATASET_DIR...
"""

import asyncio
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from activesearch import images, plugins
from activesearch.geometry import Pose, Timing
from activesearch.planning.belief_policy import BeliefPolicy, SearchSpec
from activesearch.planning.view_planner import ViewPlanner
from activesearch_sim.baselines.policies import StaticPriorPolicy
from activesearch_sim.bench import datasets, runner, speedups
from activesearch_sim.bench.tasks import BenchmarkConfig, build_tasks
from activesearch_sim.fit.rollouts import BlankScene, PrecomputedExtractor
from activesearch_sim.ideal_camera import AIM_ERRORS
from activesearch_sim.scenes.rendering import Still


def build_flat_prior_policy(spec: SearchSpec, extractor: PrecomputedExtractor) -> BeliefPolicy:
    feature_maps = replace(
        extractor.feature_maps, prior=np.ones_like(extractor.feature_maps.prior), class_priors={}
    )
    return BeliefPolicy(spec, replace(extractor, feature_maps=feature_maps))


def build_max_zoom_policy(spec: SearchSpec, extractor: PrecomputedExtractor) -> BeliefPolicy:
    policy = BeliefPolicy(spec, extractor)
    policy.planner = ViewPlanner(policy.coverage, spec.rig, top_zoom_only=True)
    return policy


def build_no_travel_cost_policy(spec: SearchSpec, extractor: PrecomputedExtractor) -> BeliefPolicy:
    instant_rig = replace(spec.rig, timing=Timing(np.inf, np.inf, 0, 1))
    return BeliefPolicy(replace(spec, rig=instant_rig), extractor)


VARIANTS = {
    "complete": (BeliefPolicy, BenchmarkConfig()),
    "no feedback": (StaticPriorPolicy, BenchmarkConfig()),
    "flat prior": (build_flat_prior_policy, BenchmarkConfig()),
    "max zoom only": (build_max_zoom_policy, BenchmarkConfig()),
    "no travel cost": (build_no_travel_cost_policy, BenchmarkConfig()),
    "immediate results": (BeliefPolicy, BenchmarkConfig(has_delayed_results=False)),
    "noisy": (
        BeliefPolicy,
        BenchmarkConfig(aim_error=AIM_ERRORS["typical"], miss_probability=0.2, false_alarm_probability=0.05),
    ),
}


async def main(extractor_name: str, *directories: str) -> None:
    extractor, results_by_variant = plugins.load("features", extractor_name)(), defaultdict(list)
    for seed, item in enumerate(datasets.load_datasets(list(map(Path, directories)))):
        lens = BenchmarkConfig().build_rig(item.annotations).lens
        wide_image = Still(images.read(item.annotations.path)).render(lens, Pose())
        feature_maps = extractor.extract_features(wide_image)
        precomputed = PrecomputedExtractor(feature_maps, extractor.length_scales, extractor.kernel)
        for name, (create_policy, config) in VARIANTS.items():
            for task in build_tasks(item.annotations, config):
                policy = create_policy(runner.build_search_spec(config, item, task.label), precomputed)
                result = await runner.run_task(item, task, BlankScene(task), policy, seed)
                results_by_variant[name].append(result)
    for name, results in results_by_variant.items():
        summary = speedups.summarize_results(results)
        print(f"{name:17} {summary['mean_vs_pyramid']:.2f}× the pyramid tour, {summary['found']:.1%} found")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
