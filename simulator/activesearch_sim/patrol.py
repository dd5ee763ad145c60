"""The `patrol` command: run the daemon's loop over a scene on the virtual clock, and score it."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from activesearch.errors import InputError, escape_unprintable
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.scheduling.settings import PatrolSettings
from activesearch_sim.evaluation.comparison import format_count, format_duration
from activesearch_sim.evaluation.event_metrics import score_still_events
from activesearch_sim.evaluation.patrol_metrics import PatrolScorer
from activesearch_sim.evaluation.patrol_result import PatrolResult
from activesearch_sim.evaluation.patrol_run import PatrolRun, record_patrol
from activesearch_sim.ideal_camera import build_rig
from activesearch_sim.labels import AnnotatedImage, load_image_annotations
from activesearch_sim.oracle import MIN_PX
from activesearch_sim.report.patrol import render_report
from activesearch_sim.report.terminal import build_table, create_console
from activesearch_sim.scenes.ground_truth import (
    GroundTruth,
    GroundTruthSource,
    TargetTracks,
    get_visible_targets,
)
from activesearch_sim.scenes.rendering import Recording, SourceScene, Still, load_scene
from activesearch_sim.scenes.sequence import MIN_VISIBLE_S, load_sequence, load_tracks
from activesearch_sim.simulation import SimulationOptions, Simulator

DEFAULT_STILL_DURATION_S = 240.0


@dataclass(frozen=True)
class Scenario:
    """A scene and its ground truth: `tracks` for a recording, `annotations` for a still, or neither."""

    name: str
    scene: SourceScene
    tracks: TargetTracks | None = None
    annotations: AnnotatedImage | None = None
    default_min_px: float = MIN_PX

    @property
    def ground_truth(self) -> GroundTruthSource | None:
        if self.tracks:
            return partial(get_visible_targets, self.tracks)
        if self.annotations and isinstance(self.scene, Still):
            return GroundTruth.from_annotations(self.annotations, self.scene.lens.hfov)
        return None

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that the oracle can report."""
        if self.tracks:
            return (self.tracks.label,)
        return self.annotations.categories if self.annotations else ()

    def resolve_duration(self, requested_s: float | None) -> float:
        """Return the length of the run. A recording is played at most once."""
        if isinstance(self.scene, Recording):
            return min(requested_s or self.scene.duration_s, self.scene.duration_s)
        return requested_s or DEFAULT_STILL_DURATION_S


def load_scenario(path: Path, labels_path: Path | None, hfov: float) -> Scenario:
    """Load an image, a video or a MOTChallenge directory. `labels_path` overrides a directory's labels."""
    scene: SourceScene
    min_px = None
    if path.is_dir():
        scene, sequence_labels_path, min_px = load_sequence(path, hfov)
        labels_path = labels_path or sequence_labels_path
    else:
        scene = load_scene(path, hfov)
    try:
        build_rig(scene)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    scenario = Scenario(path.resolve().name, scene, default_min_px=min_px or MIN_PX)
    if labels_path is None:
        return scenario
    if isinstance(scene, Recording):
        return replace(scenario, tracks=load_tracks(labels_path, scene))
    if isinstance(scene, Still):
        return replace(scenario, annotations=load_image_annotations(labels_path, path))
    raise InputError(f"--labels {labels_path}: labels are not supported for a panorama")


def configure_oracle(
    options: SimulationOptions, scenario: Scenario, min_px: float | None, noise: dict[str, float | None]
) -> SimulationOptions:
    """Return `options` with the oracle's options set. Values that are not None override `--option`.

    `noise` has the values of `--miss` and `--jitter`. Any other recognizer rejects them, and uses `min_px`
    only for scoring tracks.
    """
    provided = {name: value for name, value in (noise | {"min_px": min_px}).items() if value is not None}
    if options.uses_oracle:
        oracle_options = {"min_px": scenario.default_min_px} | options.recognizer.options | provided
        return replace(options, recognizer=options.recognizer.model_copy(update={"options": oracle_options}))
    for name in provided:
        if name != "min_px" or not scenario.tracks:
            raise InputError(
                f"--{name.replace('_', '-')} applies only to the oracle, "
                f"but the recognizer is {options.recognizer.name or 'remote'}"
            )
    return options


async def run_patrol(
    simulator: Simulator, scenario: Scenario, min_px: float | None, keep_images: bool
) -> PatrolResult:
    """Patrol with the default `PatrolSettings` for `max_seconds` of the simulator's search settings."""
    options, duration_s = simulator.options, simulator.options.search.max_seconds
    assert duration_s
    camera = simulator.create_camera(scenario.scene, is_settled=True)
    recognizer = simulator.create_recognizer(camera, scenario.ground_truth, scenario.labels)
    search_loop = SearchLoop(camera, recognizer, options.search, patrol=PatrolSettings(), zones=options.zones)
    progress_task = simulator.progress.add_task("Patrolling")

    def show_progress(run: PatrolRun) -> None:
        elapsed = format_duration(camera.clock.now())
        status = f"{elapsed} of {format_duration(duration_s)}, {len(run.events)} events"
        simulator.progress.update(progress_task, description=f"Patrolling: {status}")

    run = await record_patrol(search_loop, camera, duration_s, keep_images, show_progress)
    metrics: dict[str, float] = {}
    notes = []
    if unanswered_count := run.summarize()["unanswered"]:
        notes.append(f"{format_count(unanswered_count, 'look')} got no result from the recognizer.")
    if scenario.tracks:
        min_px = recognizer.needs.min_px if options.uses_oracle else min_px or scenario.default_min_px
        scorer = PatrolScorer(scenario.tracks, camera.rig, min_px, duration_s)
        if scorer.intervals:
            metrics = scorer.score_run(run)
            notes.append(f"A target counts as captured when its longer side spans {min_px:g} px in a frame.")
        else:
            notes.append(
                f"Nothing is scored: no target is visible for {MIN_VISIBLE_S:g} s and reaches {min_px:g} px "
                f"at zoom {camera.rig.lens.max_zoom:g}."
            )
    elif scenario.annotations and isinstance(scenario.scene, Still):
        metrics = score_still_events(run.events, scenario.annotations, scenario.scene)
    setup = simulator.describe_setup(scenario.scene)
    setup["Scheduler"] = (
        f"the daemon's defaults, with {options.search.features} features and seed {options.seed}"
    )
    return PatrolResult(scenario.name, scenario.scene, camera.rig, run, metrics, setup, notes)


def report_patrol(
    result: PatrolResult, trace_path: Path | None, report_path: Path | None, as_json: bool
) -> None:
    """Write the trace and the HTML report, if their paths are given, and print the result."""
    if trace_path:
        result.run.write_trace(trace_path)
    if report_path:
        report_path.write_text(render_report(result), encoding="utf-8", errors="replace")
    if as_json:
        print(json.dumps(result.to_json() | {"report": report_path and str(report_path)}))
        return
    console = create_console()
    console.print(f"{escape_unprintable(result.name)}: {result.headline}.", style="bold", soft_wrap=True)
    console.print("", build_table(result.format_metric_rows()), "")
    for line in result.notes + ([f"Report: {report_path.resolve()}"] if report_path else []):
        console.print(escape_unprintable(line), soft_wrap=True)
