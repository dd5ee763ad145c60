"""The `search` and `demo` commands: search one image, compare with a guard tour, and print the result."""

import json
from pathlib import Path

from activesearch.errors import InputError, escape_unprintable
from activesearch.geometry import Rig
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.belief_policy import SearchSpec
from activesearch.planning.policy import Policy
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.labels import resolve_labels
from activesearch.recognize.protocol import Needs
from activesearch.scheduling.sectors import compute_sector_layout
from activesearch.scheduling.settings import PatrolSettings
from activesearch_sim import difficulty
from activesearch_sim.baselines.guard_tours import TOUR_BUILDERS
from activesearch_sim.baselines.policies import build_policy
from activesearch_sim.evaluation.comparison import SearchComparison, format_count, format_duration
from activesearch_sim.evaluation.trial import Detection, Trial, record_trial
from activesearch_sim.labels import AnnotatedImage
from activesearch_sim.report.search import render_report
from activesearch_sim.report.terminal import build_table, create_console
from activesearch_sim.scenes.ground_truth import GroundTruth
from activesearch_sim.scenes.rendering import Panorama, Still
from activesearch_sim.simulation import SimulationOptions, Simulator

_MAX_PRINTED_DETECTIONS = 40


async def compare_search(
    simulator: Simulator,
    name: str,
    scene: Still | Panorama,
    annotations: AnnotatedImage | None = None,
    *,
    policy_name: str = "vsle",
    with_tour: bool = True,
    keep_images: bool = True,
) -> SearchComparison:
    """Search `scene`. `with_tour` then runs the pyramid tour until it has found as many targets.

    `keep_images` stores the frames and priority maps that the HTML report needs.
    """
    options, rig = simulator.options, simulator.build_rig(scene)
    ground_truth = None
    if annotations and isinstance(scene, Still):
        ground_truth = GroundTruth.from_annotations(annotations, scene.lens.hfov)

    async def run_trial(policy_name: str, settings: SearchSettings, keep_images: bool) -> Trial:
        camera = simulator.create_camera(scene)
        recognizer = simulator.create_recognizer(
            camera, ground_truth, annotations.categories if annotations else ()
        )
        policy = _build_baseline_policy(policy_name, rig, recognizer.needs, options)
        search_loop = SearchLoop(camera, recognizer, settings, policy=policy, zones=options.zones)
        title = "Guard tour" if policy_name == "pyramid" else "Searching"
        progress_task = simulator.progress.add_task(title)

        def show_progress(trial: Trial) -> None:
            duration = format_duration(trial.duration_s)
            status = f"look {trial.look_count}, {len(trial.detections)} found in {duration}"
            simulator.progress.update(progress_task, description=f"{title}: {status}")

        try:
            return await record_trial(policy_name, search_loop, camera, show_progress, keep_images)
        finally:
            simulator.progress.remove_task(progress_task)

    search = await run_trial(policy_name, options.search, keep_images)
    tour = None
    if with_tour and search.detections:
        tour_settings = options.search.model_copy(update={"max_targets": len(search.detections)})
        tour = await run_trial("pyramid", tour_settings, keep_images=False)
    setup = simulator.describe_setup(scene)
    setup["Policy"] = f"{policy_name}, with {options.search.features} features and seed {options.seed}"
    notes = _build_run_notes(options, rig, search)
    if annotations:
        notes += _build_label_notes(options, scene, annotations)
    return SearchComparison(name, scene, rig, search, tour, setup, notes)


def _build_baseline_policy(name: str, rig: Rig, needs: Needs, options: SimulationOptions) -> Policy | None:
    """Return the policy `name`, or None for `vsle`, which `SearchLoop` builds itself."""
    if name == "vsle":
        return None
    if options.zones and name not in TOUR_BUILDERS:
        raise InputError(
            f"--policy {name} searches one wide view; for a panorama use vsle, raster or pyramid"
        )
    wide_views = compute_sector_layout(rig, PatrolSettings(), options.zones).views
    spec = SearchSpec(rig, wide_views, needs, resolve_labels(needs, options.search.targets) or needs.labels)
    return build_policy(name, spec, options.search, options.seed)


def _build_run_notes(options: SimulationOptions, rig: Rig, search: Trial) -> list[str]:
    notes = []
    if not (options.max_zoom or options.uses_oracle):
        notes.append(
            f"Zoom was limited to {rig.lens.max_zoom:g}×, about twice the image's resolution, since a longer "
            "zoom adds no detail. --max-zoom sets another limit."
        )
    if search.unanswered_count:
        notes.append(f"{format_count(search.unanswered_count, 'look')} got no result from the recognizer.")
    return notes


def _build_label_notes(
    options: SimulationOptions, scene: Still | Panorama, annotations: AnnotatedImage
) -> list[str]:
    target_boxes = annotations.get_target_boxes(*(options.search.targets or annotations.categories))
    notes = [f"The labels list {format_count(len(target_boxes), 'target')} in this image."]
    if ranking := difficulty.assess(scene.image, target_boxes, annotations.boxes[annotations.is_crowd]):
        best = ranking[0]
        notes.append(
            f"The scene is {difficulty.grade(best.share)}: with {best.features} features, the best for it, "
            f"a first target is guaranteed within {best.difficulty.cover[1]} of "
            f"{best.difficulty.candidates} candidates."
        )
    return notes


def _format_detection(detection: Detection) -> list[str]:
    event = detection.event
    box = ", ".join(f"{value:.0f}" for value in detection.box)
    time = format_duration(detection.time_s)
    return [time, str(detection.look_id), event.label, f"{event.score:.2f}", box, event.text or ""]


def report_comparison(comparison: SearchComparison, report_path: Path | None, as_json: bool) -> None:
    """Write the HTML report to `report_path`, if any, and print the result."""
    if report_path:
        report_path.write_text(render_report(comparison), encoding="utf-8", errors="replace")
    if as_json:
        print(json.dumps(comparison.to_json() | {"report": report_path and str(report_path)}), flush=True)
        return
    console = create_console()
    console.print(
        f"{escape_unprintable(comparison.name)}: {comparison.headline}.", style="bold", soft_wrap=True
    )
    if detections := list(comparison.search.detections.values()):
        heading = ["Time", "Look", "Label", "Score", "Box (x, y, w, h)", "Text"]
        console.print(
            "", build_table([heading, *map(_format_detection, detections[:_MAX_PRINTED_DETECTIONS])])
        )
        if (omitted_count := len(detections) - _MAX_PRINTED_DETECTIONS) > 0:
            console.print(f" and {omitted_count} more, which the report and --json list")
        console.print("", build_table(comparison.format_milestone_rows()), "")
    report_line = f"Report: {report_path.resolve()}" if report_path else ""
    for line in filter(None, [comparison.tour_summary, *comparison.notes, report_line]):
        console.print(escape_unprintable(line), soft_wrap=True)
