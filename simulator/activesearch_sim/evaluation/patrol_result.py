"""The summary of a finished patrol, shared by the terminal output, the JSON output and the HTML report."""

from dataclasses import dataclass
from typing import Any

from activesearch.geometry import Rig
from activesearch_sim.evaluation.comparison import format_count, format_duration
from activesearch_sim.evaluation.patrol_run import PatrolRun
from activesearch_sim.scenes.rendering import SourceScene

_METRIC_FORMATS = {
    "captured": ("Targets captured", "{:.0%}"),
    "delay_s": ("Mean delay", "{:.1f} s"),
    "announced": ("Targets announced", "{:.0%}"),
    "new_per_target": ("New events per announced target", "{:.2f}"),
    "false_gone": ("False gone events", "{:.0%}"),
    "late_gone": ("Late gone events", "{:.0%}"),
    "correct": ("Correct new events", "{}"),
    "duplicate": ("Duplicate new events", "{}"),
    "false": ("False new events", "{}"),
    "precision": ("Precision", "{:.2f}"),
    "jump": ("Identity jumps", "{}"),
    "gone": ("Gone events (all false)", "{}"),
}


@dataclass(frozen=True)
class PatrolResult:
    """A patrol of one scene, and its metrics."""

    name: str
    scene: SourceScene
    rig: Rig
    run: PatrolRun
    metrics: dict[str, float]
    """From `PatrolScorer.score_run` or `score_still_events`. It is empty without scored targets."""
    setup: dict[str, str]
    """Descriptions of the configuration, by heading."""
    notes: list[str]

    @property
    def headline(self) -> str:
        objects = format_count(sum(event.kind == "new" for event in self.run.events), "object")
        looks = format_count(len(self.run.looks), "look")
        return f"Announced {objects} in {format_duration(self.run.duration_s)} of camera time and {looks}"

    def format_metric_rows(self) -> list[list[str]]:
        """Return a table with a heading row, which has a column for the raster tour if that was scored."""
        has_tour = "targets" in self.metrics
        rows = [["", "Patrol"]]
        if has_tour:
            rows = [
                [format_count(int(self.metrics["targets"]), "scored target"), "Patrol", "Best raster tour"]
            ]
        for key, (title, template) in _METRIC_FORMATS.items():
            if key in self.metrics:
                values = self.metrics[key], self.metrics.get(f"sweep_{key}")
                rows.append([title, *("" if value is None else template.format(value) for value in values)])
        summary = self.run.summarize()
        rows.append(["Motor travel", f"{summary['travel_deg']:.0f}°", ""])
        rows.append(["Time with motors running", f"{summary['motor_fraction']:.0%}", ""])
        rows += [[f"Looks: {purpose}", str(count), ""] for purpose, count in summary["purposes"].items()]
        return [row[: len(rows[0])] for row in rows]

    def to_json(self) -> dict[str, Any]:
        return {
            "scene": self.name,
            **self.metrics,
            **self.run.summarize(),
            "max_zoom": self.rig.lens.max_zoom,
            "notes": self.notes,
        }
