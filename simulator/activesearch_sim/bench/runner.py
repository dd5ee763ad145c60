"""Runs benchmark tasks on `SearchLoop`. Only the oracle and the scoring have access to the labels."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from activesearch import images
from activesearch.camera.protocol import Frame
from activesearch.clock import VirtualClock
from activesearch.geometry import Array, Pose
from activesearch.pipeline.outputs import LookResult
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.belief_policy import BeliefPolicy, SearchSpec
from activesearch.planning.policy import Policy
from activesearch.planning.settings import SearchSettings
from activesearch.planning.site_memory import SiteMemory
from activesearch.recognize.in_process import InProcessClient
from activesearch.recognize.protocol import Hit, Look, Needs
from activesearch.scheduling.settings import PatrolSettings
from activesearch_sim.baselines.guard_tours import TOUR_BUILDERS
from activesearch_sim.bench.datasets import DatasetItem
from activesearch_sim.bench.tasks import (
    MIN_WARM_DURATION_S,
    TASK_TIMEOUT_S,
    BenchmarkConfig,
    Task,
    TaskScore,
    build_tasks,
)
from activesearch_sim.ideal_camera import IdealCamera
from activesearch_sim.oracle import MIN_PX, GroundTruthOracle
from activesearch_sim.scenes.rendering import Scene, Still

PolicyFactory = Callable[[SearchSpec, SiteMemory], Policy]


@dataclass(frozen=True)
class TaskResult:
    """The outcome of one task."""

    item: DatasetItem
    task: Task
    looks: list[Pose]
    """The pose of each look after the first wide frame."""
    look_times_s: list[float]
    """The capture time of each of `looks`, from the first wide frame."""
    detection_times_s: Array
    """Per scored target, the time from the wide frame to its first detection, at most `TASK_TIMEOUT_S`."""

    @cached_property
    def tour_times(self) -> dict[str, Array]:
        """The detection times of each guard tour on the same task, by tour name."""
        return {name: self.task.compute_tour_times(name) for name in TOUR_BUILDERS}

    @property
    def score(self) -> TaskScore:
        return TaskScore.from_times(self.detection_times_s)


class _RecordingOracle:
    """An oracle that records the first look in which each box was reported."""

    def __init__(self, task: Task, camera: IdealCamera, seed: int) -> None:
        self.needs = _build_needs(task.config, task.label)
        self._oracle = GroundTruthOracle(
            task.ground_truth,
            [task.label],
            camera,
            miss=task.config.miss_probability,
            false_alarm=task.config.false_alarm_probability,
            seed=seed,
        )
        self.first_look_ids = np.full(len(task.ground_truth.labels), np.inf)

    def recognize(self, look: Look) -> list[Hit]:
        hits = self._oracle.recognize(look)
        indices = self._oracle.reported_indices
        self.first_look_ids[indices] = self.first_look_ids[indices].clip(max=look.id)
        return [Hit(self.needs.labels[0], hit.score, hit.box) for hit in hits]


def _build_needs(config: BenchmarkConfig, label: str) -> Needs:
    return Needs((config.get_search_label(label),), MIN_PX, whole=False)


def build_search_spec(config: BenchmarkConfig, item: DatasetItem, label: str) -> SearchSpec:
    """Return all the information that a policy gets about a task."""
    needs = _build_needs(config, label)
    return SearchSpec(config.build_rig(item.annotations), [Pose()], needs, needs.labels)


async def run_task(
    item: DatasetItem,
    task: Task,
    scene: Scene,
    policy: Policy,
    seed: int,
    min_duration_s: float = 0,
    max_duration_s: float = TASK_TIMEOUT_S,
    *,
    patrol: PatrolSettings | None = None,
) -> TaskResult:
    """Search until all scored targets are detected, for between `min_duration_s` and `max_duration_s`.

    With `patrol` the daemon's scheduler runs. Without it, `policy` selects every view after the wide one.
    """
    camera = IdealCamera(scene, task.rig, VirtualClock(), seed)
    oracle = _RecordingOracle(task, camera, seed)
    settings = SearchSettings(in_flight=int(task.config.has_delayed_results), max_seconds=max_duration_s)
    search_loop = SearchLoop(camera, InProcessClient(oracle), settings, policy=policy, patrol=patrol)
    poses, capture_times = [], []
    async with aclosing(search_loop.run_steps()) as steps:
        async for step in steps:
            if not isinstance(step, LookResult):
                continue
            poses.append(step.frame.pose)
            capture_times.append(step.frame.time)
            elapsed_s = capture_times[-1] - capture_times[0]
            is_complete = oracle.first_look_ids[task.scored_indices].max() <= step.look_id
            if elapsed_s >= max_duration_s or (is_complete and elapsed_s >= min_duration_s):
                break
    # Undetected targets index the extra last element, which is the timeout.
    look_times_s = np.append(np.subtract(capture_times, capture_times[0]), TASK_TIMEOUT_S).clip(
        max=TASK_TIMEOUT_S
    )
    look_indices = oracle.first_look_ids[task.scored_indices].clip(max=len(capture_times)).astype(int)
    return TaskResult(
        item,
        task,
        poses[1:],
        [time - capture_times[0] for time in capture_times[1:]],
        look_times_s[look_indices],
    )


async def run_tasks(
    items: Sequence[DatasetItem],
    create_policy: PolicyFactory,
    config: BenchmarkConfig,
    keep_memory: bool = False,
) -> AsyncIterator[list[TaskResult]]:
    """Yield the results of each image. `keep_memory` keeps a site memory per dataset, camera and label."""
    memories: dict[tuple[str, str, str], SiteMemory] = defaultdict(SiteMemory)
    min_duration_s = MIN_WARM_DURATION_S if keep_memory else 0
    for item_index, item in enumerate(items):
        tasks = {task.label: task for task in build_tasks(item.annotations, config)}
        labels = item.annotations.categories if keep_memory else tasks
        if not labels:
            yield []
            continue
        scene = Still(images.read(item.annotations.path), config.hfov)
        results = []
        for label_index, label in enumerate(labels):
            spec = build_search_spec(config, item, label)
            memory = memories[item.dataset, item.camera, label] if keep_memory else SiteMemory()
            policy = create_policy(spec, memory)
            if label in tasks:
                seed = int(
                    np.random.SeedSequence([config.seed, item_index, label_index]).generate_state(1)[0]
                )
                # The baseline policies define their own order of views, so no scheduler interrupts them.
                patrol = PatrolSettings() if isinstance(policy, BeliefPolicy) else None
                results.append(
                    await run_task(item, tasks[label], scene, policy, seed, min_duration_s, patrol=patrol)
                )
            else:  # There is nothing to score, but the memory still records the background.
                policy.process_wide_frame(Frame(scene.render(spec.rig.lens, Pose()), Pose(), 0.0))
        yield results
