"""The summary of a finished search, shared by the terminal output, the JSON output and the HTML report."""

import math
from dataclasses import dataclass, field
from typing import Any

from activesearch.geometry import Rig
from activesearch_sim.evaluation.trial import Trial
from activesearch_sim.scenes.rendering import Panorama, Still


@dataclass(frozen=True)
class SearchComparison:
    """A search of one image, and the guard tour that it is compared with."""

    name: str
    scene: Still | Panorama
    rig: Rig
    search: Trial
    tour: Trial | None
    setup: dict[str, str]
    """Descriptions of the configuration, by heading."""
    notes: list[str] = field(default_factory=list)

    @property
    def headline(self) -> str:
        times_s = self.search.detection_times_s
        if not times_s:
            duration = format_duration(self.search.duration_s)
            return f"Found nothing in {self.search.look_count} looks and {duration} of camera time"
        targets = format_count(len(times_s), "target")
        if times_s[-1] == 0:
            return f"Found {targets} in the wide frame, with no need to zoom"
        return f"Found {targets} in {format_duration(times_s[-1])} of camera time"

    @property
    def mean_times_s(self) -> tuple[float, float] | None:
        """The mean time to a target of the search and of the tour, over as many targets as both found."""
        if not self.tour:
            return None
        search_times_s, tour_times_s = self.search.detection_times_s, self.tour.detection_times_s
        count = min(len(search_times_s), len(tour_times_s))
        return (sum(search_times_s[:count]) / count, sum(tour_times_s[:count]) / count) if count else None

    @property
    def speed_up(self) -> float | None:
        """The tour's mean time divided by the search's, if both are positive."""
        means_s = self.mean_times_s
        return means_s[1] / means_s[0] if means_s and min(means_s) > 0 else None

    @property
    def tour_summary(self) -> str:
        """A sentence that compares the search with the tour. It is empty without a tour."""
        if not self.tour:
            return ""
        if not self.speed_up:
            return f"A guard tour of the same scene found {len(self.tour.detections)}."
        ratio = f"{self.speed_up:.1f}× sooner" if self.speed_up >= 1 else f"{1 / self.speed_up:.1f}× later"
        return f"On average, a target was found {ratio} than by a guard tour of the same scene."

    def format_milestone_rows(self) -> list[list[str]]:
        """Return a table with a heading row and a column per trial."""
        trials = [self.search, self.tour] if self.tour else [self.search]
        total = len(self.search.detections)
        rows = [["", "Search", "Guard tour"][: len(trials) + 1]]
        for count in sorted({1, math.ceil(total / 2), math.ceil(total * 0.9), total} if total else ()):
            cells = [
                format_duration(trial.detection_times_s[count - 1])
                if count <= len(trial.detections)
                else "not reached"
                for trial in trials
            ]
            rows.append([f"Time to {format_count(count, 'target')}", *cells])
        if means_s := self.mean_times_s:
            rows.append(["Mean time to a target", *map(format_duration, means_s)])
        rows.append(["Targets found", *(str(len(trial.detections)) for trial in trials)])
        totals = (
            f"{format_count(trial.look_count, 'look')}, {format_duration(trial.duration_s)}"
            for trial in trials
        )
        rows.append(["Whole run", *totals])
        return rows

    def to_json(self) -> dict[str, Any]:
        return {
            "image": self.name,
            **self.search.to_json(),
            "max_zoom": self.rig.lens.max_zoom,
            "tour": self.tour and self.tour.to_json(),
            "speed_up": self.speed_up and round(self.speed_up, 2),
            "notes": self.notes,
        }


def format_duration(seconds: float) -> str:
    """Return a text such as `4.2 s` or `2 min 05 s`."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return "{} min {:02} s".format(*divmod(round(seconds), 60))


def format_count(count: int, noun: str) -> str:
    """Return a text such as `1 look` or `3 looks`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
