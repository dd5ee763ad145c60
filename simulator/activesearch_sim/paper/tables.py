"""Tables of the results, with the published values and a random-order baseline."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from activesearch_sim.paper.face_pipelines import PIPELINE_TITLES
from activesearch_sim.paper.faces import HEADLINE_PERCENTS
from activesearch_sim.paper.published import PERCENTS
from activesearch_sim.paper.rendering import Table


def build_tables(results: dict[str, Any]) -> Iterator[Table]:
    """Yield the tables of the experiments that `results` contains."""
    if "tasks" in results:
        yield _build_table_1(results["tasks"])
        yield _build_table_2(results["tasks"])
        yield _build_model_images_table(results["model_images"])
        yield _build_covariance_table(results["tasks"])
    if "mit_cmu" in results:
        yield _build_table_3a(results["mit_cmu"])
        yield _build_subsets_table(results["mit_cmu"])
    if "viola_jones" in results:
        yield _build_table_3b(results["viola_jones"])
        yield _build_detector_totals_table(results["viola_jones"])
    if "obvis" in results:
        yield _build_arrays_table(results["obvis"])


def _format_cells(values: Iterable[float], decimal_count: int = 0) -> list[str]:
    return [f"{value:.{decimal_count}f}" for value in values]


def _format_number_or_range(value: Any) -> str:
    """Format a number to one decimal, or a pair of bounds as a range. Equal bounds give one number."""
    return "–".join(map(str, dict.fromkeys(value))) if np.ndim(value) else f"{round(value, 1):g}"


def _build_table_1(tasks: dict[str, Any]) -> Table:
    rows = []
    for name, task in tasks.items():
        published_cells = [
            f"{_format_number_or_range(task[key])} ({_format_number_or_range(published_value)})"
            for key, published_value in task["published"].items()
        ]
        extra_values = task["vsle_mean"], task["random_mean"], task["random_worst"]
        rows.append([name, *published_cells, *map(_format_number_or_range, extra_values)])
    header = ["task", "candidates", "targets", "FLNN worst", "FLNN mean", "greedy", "Gonzalez", "min. cover"]
    header += ["VSLE worst", "VSLE mean", "random mean", "random worst"]
    return Table("Table 1: queries to the first target", header, rows, "The paper's values are in brackets.")


def _build_table_2(tasks: dict[str, Any]) -> Table:
    rows = []
    for name, task in tasks.items():
        vsle_queries, random_queries = task["queries"]["vsle"]["mean"], task["queries"]["random"]
        first_ratio = vsle_queries[0] / random_queries[0]
        later_ratio = (vsle_queries[-1] - vsle_queries[0]) / (random_queries[-1] - random_queries[0])
        cells = _format_cells((task["between_targets"], task["to_others"], first_ratio, later_ratio), 2)
        ratings = task["published_in_words"].values()
        rows.append([name, *(f"{cell} ({rating})" for cell, rating in zip(cells, ratings, strict=True))])
    return Table(
        "Table 2: what makes a task hard",
        ["task", "d(T,T)", "d(T,NT)", "first target", "later targets"],
        rows,
        "Distances are divided by the median distance, and VSLE's queries by those of a random order.",
    )


def _build_model_images_table(results: dict[str, Any]) -> Table:
    curves = {key: results[key]["mean"] for key in ("with", "without")} | {"random": results["random"]}
    return Table(
        "Figure 5f: mean queries to each car, with three others as model images",
        ["car", *map(str, range(1, len(results["random"]) + 1))],
        [[name, *_format_cells(curve, 1)] for name, curve in curves.items()],
        f"Over {results['choices']} choices of the three.",
    )


def _build_covariance_table(tasks: dict[str, Any]) -> Table:
    rows = []
    for name, task in tasks.items():
        fit = task["covariance"]
        label_variance = fit["mean"] * (1 - fit["mean"])
        values = label_variance, fit["amplitude"], fit["scale"], fit["values"][0], fit["values"][-1]
        rows.append([name, *_format_cells(values, 3)])
    return Table(
        "Figure 6: covariance of labels, fitted as amplitude × exp(−d / scale)",
        ["task", "μ(1 − μ)", "amplitude", "scale", "nearest interval", "farthest interval"],
        rows,
        "The scale is divided by the median distance.",
    )


def _build_table_3a(results: dict[str, Any]) -> Table:
    rows = [["paper", *_format_cells(results["published"]["found"])]]
    for key, title in PIPELINE_TITLES.items():
        rows.append([title, *_format_cells(results[key]["found"])])
        rows.append(["  in random order", *_format_cells(results[key]["random"]["found"])])
    header = ["% of candidates", *_format_cells(PERCENTS)]
    note = "Percentages are of the reached faces."
    return Table("Table 3a: % of faces found, with a perfect oracle", header, rows, note)


def _build_subsets_table(results: dict[str, Any]) -> Table:
    def format_metrics(metrics: dict[str, Any]) -> list[str]:
        recalls = [metrics[f"found_at_{percent}"] for percent in HEADLINE_PERCENTS]
        return _format_cells([*recalls, metrics["mean_percent"]], 1)

    def build_row(title: str, summary: dict[str, Any]) -> list[str]:
        reached = f"{summary['reached']} of {summary['faces']}"
        return [title, reached, f"{summary['mean_candidates']:.0f}", *format_metrics(summary)]

    def build_baseline_row(title: str, metrics: dict[str, Any]) -> list[str]:
        return [title, "", "", *format_metrics(metrics)]

    published = results["published"]
    recall_by_percent = dict(zip(PERCENTS, _format_cells(published["found"]), strict=True))
    published_recalls = [recall_by_percent.get(percent, "") for percent in HEADLINE_PERCENTS]
    rows = [
        ["paper", f"{published['reached']} of 511", "", *published_recalls, ""],
        ["  one-face images", *[""] * 6, str(published["one_face"])],
    ]
    for key, title in PIPELINE_TITLES.items():
        summary = results[key]
        prior_only_title = "  by the prior alone" if key == "best" else "  in serial order"
        rows += [
            build_row(title, summary),
            build_baseline_row("  in random order", summary["random"]),
            build_baseline_row(prior_only_title, summary["prior_only"]),
            build_row("  design half", summary["design_half"]),
            build_row("  held-out half", summary["other_half"]),
            build_row("  head boxes as faces", summary["head_boxes"]),
            build_row("  one-face images", summary["one_face"]),
            build_baseline_row("    in random order", summary["one_face"]["random"]),
        ]
    rows.append(build_row("  shorter boxes", results["best"]["short_boxes"]))
    return Table(
        "Figure 7: % of faces found after a percentage of the candidates",
        ["", "reached", "candidates", *(f"{percent}%" for percent in HEADLINE_PERCENTS), "mean %"],
        rows,
        "The last column is the mean % of an image's candidates that are queried until a face is found.",
    )


def _build_table_3b(results: dict[str, Any]) -> Table:
    def format_percentages(curve: list[float]) -> list[str]:
        """Format each point of `curve` but the first, which is at 0%, as a percentage of the last."""
        return _format_cells(100 * value / (curve[-1] or 1) for value in curve[1:])

    rows = [
        ["paper: time", *_format_cells(results["published"]["time"])],
        ["  faces", *_format_cells(results["published"]["found"])],
    ]
    for key, title in PIPELINE_TITLES.items():
        rows.append([f"{title}: time", *format_percentages(results[key]["cpu_seconds"])])
        rows.append(["  faces", *format_percentages(results[key]["faces"])])
        rows.append(["  in random order", *format_percentages(results[key]["random"]["faces"])])
    header = ["% of candidates", *_format_cells(PERCENTS)]
    return Table("Table 3b: % of time and of faces, with Viola–Jones as the oracle", header, rows)


def _build_detector_totals_table(results: dict[str, Any]) -> Table:
    def build_row(title: str, curve: dict[str, Any], index: int) -> list[str]:
        counts = curve["faces"][index], curve["false"][index]
        return [title, f"{curve['cpu_seconds'][index]:.1f}", *_format_cells(counts)]

    rows = [build_row("Viola–Jones alone", results["alone"], -1)]
    for key, title in PIPELINE_TITLES.items():
        for percent in 5, 15, 30, 100:
            rows.append(build_row(f"{title}, {percent}%", results[key], results["percents"].index(percent)))
    return Table("Figure 9: detections against time", ["", "CPU seconds", "faces", "false"], rows)


def _build_arrays_table(results: dict[str, Any]) -> Table:
    rows, accuracies = [], []
    for name in "1", "2":
        experiment, published = results[name], results[name]["published"]
        for condition, kinds in experiment["looks"].items():
            for kind in kinds:
                observers = experiment["looks"], published["looks"], experiment["random"]
                fixations = [observer[condition][kind] for observer in observers]
                rows.append([name, condition, kind, *_format_cells(fixations, 2)])
        accuracies.append(f"{experiment['accuracy']:.1f}% (people {published['accuracy']:.1f}%)")
    return Table(
        "ObViS: fixations on distractors per trial",
        ["experiment", "target", "distractors", "VSLE", "people", "random"],
        rows,
        f"Noise {results['noise']}; stop threshold {results['give_up']}. "
        f"Accuracy {' and '.join(accuracies)}.",
    )
