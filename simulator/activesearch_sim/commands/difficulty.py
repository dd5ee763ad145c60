"""`activesearch-sim difficulty`"""

from dataclasses import asdict
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from activesearch.errors import InputError

if TYPE_CHECKING:
    from activesearch_sim.difficulty import Suitability

type _Results = dict[str, dict[str, Suitability]]
"""By image path, then by feature name."""


def run_difficulty_command(
    labels_path: Annotated[
        Path, Argument(metavar="LABELS", help="A COCO file, a YOLO file, or a directory with either.")
    ],
    image_paths: Annotated[
        list[Path] | None,
        Argument(metavar="IMAGE", help="Only these images. By default, all labelled ones."),
    ] = None,
    targets: Annotated[
        list[str] | None, Option("--target", help="A label to search for. Repeatable. By default, all.")
    ] = None,
    features: Annotated[
        list[str] | None,
        Option(help="Features to compare. Repeatable. By default, all that need no download."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print every bound for every image.")] = False,
) -> None:
    """Estimate the search difficulty of labelled images, and rank the features for them."""
    from pydantic_core import to_json

    from activesearch_sim.difficulty import grade

    results = _assess_images(labels_path, image_paths or [], targets or [], features or [])
    fractions = {
        name: mean(image_results[name].share for image_results in results.values())
        for name in next(iter(results.values()))
    }
    best_name = min(fractions, key=fractions.__getitem__)
    best_grade = grade(fractions[best_name])
    if as_json:
        details = {
            path: {name: asdict(result.difficulty) for name, result in image_results.items()}
            for path, image_results in results.items()
        }
        report = {"grade": best_grade, "best": best_name, "shares": fractions, "pictures": details}
        print(to_json(report, inf_nan_mode="null").decode())
        return
    _print_ranking(results, fractions)
    print(
        f"{best_grade.capitalize()}. `{best_name}` suits best: a target is guaranteed within "
        f"{fractions[best_name]:.0%} of the tiles."
    )


def _assess_images(
    labels_path: Path, image_paths: list[Path], targets: list[str], features: list[str]
) -> _Results:
    from activesearch import images
    from activesearch.cli.progress import create_progress_bar
    from activesearch_sim.difficulty import FEATURES, assess
    from activesearch_sim.labels import load_annotations

    dataset = load_annotations(labels_path, images.find_images(image_paths) if image_paths else ())
    categories = list(dict.fromkeys(name for annotations in dataset for name in annotations.categories))
    for label in targets:
        if not any(len(annotations.get_target_boxes(label)) for annotations in dataset):
            raise InputError(
                f"{labels_path}: no image contains a {label!r}; the labels are: {', '.join(categories)}"
            )
    results = {}
    with create_progress_bar() as progress:
        for annotations in progress.track(dataset, description="Measuring"):
            boxes = annotations.get_target_boxes(*(targets or categories))
            if not len(boxes):
                continue
            crowd_boxes = annotations.boxes[annotations.is_crowd]
            if ranking := assess(images.read(annotations.path), boxes, crowd_boxes, features or FEATURES):
                results[str(annotations.path)] = {result.features: result for result in ranking}
    if not results:
        raise InputError(f"{labels_path}: no target is labelled inside any image")
    return results


def _print_ranking(results: _Results, fractions: dict[str, float]) -> None:
    """Print a row of mean costs per feature name, in ascending order of `fractions`."""
    import numpy as np

    from activesearch_sim.difficulty import grade
    from activesearch_sim.report.terminal import build_table, create_console

    rows = [["features", "grade", "cover", "FLNN mean", "FLNN worst", "random mean", "random worst"]]
    for name in sorted(fractions, key=fractions.__getitem__):
        tasks = [image_results[name].difficulty for image_results in results.values()]
        min_cover, max_cover, *costs = np.mean(
            [
                (*task.cover, task.flnn_mean, task.flnn_worst, task.random_mean, task.random_worst)
                for task in tasks
            ],
            axis=0,
        )
        cover = f"{min_cover:.0f}–{max_cover:.0f}"
        rows.append([name, grade(fractions[name]), cover, *(f"{cost:.0f}" for cost in costs)])
    title = f"Tiles examined to find a first target, averaged over {len(results)} image(s)"
    create_console().print(title, build_table(rows), "")


def register(app: Typer) -> None:
    app.command("difficulty")(run_difficulty_command)
