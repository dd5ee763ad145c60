"""Formats the benchmark's metrics as terminal tables and as an HTML page."""

from collections.abc import Sequence

import numpy as np

from activesearch_sim.bench import speedups
from activesearch_sim.bench.runner import TaskResult
from activesearch_sim.report.charts import Series, render_chart
from activesearch_sim.report.page import render_template
from activesearch_sim.report.terminal import build_table, create_console

_SPEEDUP_HEADINGS = {
    "mean_vs_pyramid": "Mean vs pyramid",
    "t90_vs_pyramid": "90% vs pyramid",
    "mean_vs_raster": "Mean vs raster",
}
_NOTE = "Speed-ups in time to a target, and to 90% of them: geometric means over tasks, with 95% intervals."
_CHART_TIMES_S = np.linspace(0, 120, 241)


def _format_summary_rows(results: Sequence[TaskResult]) -> list[list[str]]:
    """Return a heading row, a row per dataset and, for several datasets, a row for all of them."""
    summaries = list(speedups.summarize_by_dataset(results).items())
    if len(summaries) > 1:
        summaries.append(("all", speedups.summarize_results(results)))
    rows = [["Set", "Tasks", *_SPEEDUP_HEADINGS.values(), "Found", "Slower than raster"]]
    for name, summary in summaries:
        speedup_cells = [
            "{:.2f}× ({:.1f}–{:.1f})".format(summary[key], *summary["intervals"][key])
            for key in _SPEEDUP_HEADINGS
        ]
        fraction_cells = [f"{summary[key]:.1%}" for key in ("found", "slower_than_raster")]
        rows.append([name, str(summary["tasks"]), *speedup_cells, *fraction_cells])
    return rows


def print_results(results: Sequence[TaskResult], policy_name: str) -> None:
    """Print the speed-ups, and the recall over time of the policy and of both tours."""
    curves = speedups.compute_recall_curves(results)
    recall_rows = [["Found by", *(f"{time_s:g} s" for time_s in curves.pop("seconds"))]]
    for name, recalls in zip([policy_name, *speedups.TOUR_NAMES], curves.values(), strict=True):
        recall_rows.append([name, *(f"{recall:.0%}" for recall in recalls)])
    create_console().print(
        build_table(_format_summary_rows(results)), "", _NOTE, "", build_table(recall_rows)
    )


def render_report(results: Sequence[TaskResult], policy_name: str) -> str:
    """Return an HTML page with the speed-ups, and a chart of recall over time per dataset."""
    titles = [policy_name, *(f"{name} tour" for name in speedups.TOUR_NAMES)]
    charts = {}
    for dataset_name, dataset_results in speedups.group_by_dataset(results).items():
        _, *curves = speedups.compute_recall_curves(dataset_results, _CHART_TIMES_S).values()
        series = [
            Series(title, _CHART_TIMES_S, 100 * np.array(curve))
            for title, curve in zip(titles, curves, strict=True)
        ]
        charts[dataset_name] = render_chart(series, "Camera time (s)", "Targets found (%)")
    return render_template(
        "bench.html", title="Benchmark", note=_NOTE, rows=_format_summary_rows(results), charts=charts
    )
