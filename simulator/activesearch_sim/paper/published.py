"""The results published in the two papers."""

from typing import Any

_COLUMNS = ("candidates", "targets", "flnn_worst", "flnn_mean", "greedy_cover", "gonzalez_cover", "cover")
TABLE_1: dict[str, dict[str, Any]] = {
    task: dict(zip((*_COLUMNS, "vsle_worst"), row, strict=True))
    for task, row in {
        "cups": (100, 10, 18, 8.97, 24, 42, (21, 24), 15),
        "cars": (100, 10, 73, 33.02, 79, 88, (73, 79), 39),
        "animals": (100, 7, 22, 9.06, 25, 42, (22, 25), 13),
        "elephants": (24, 4, 9, 5.67, 9, 11, (9, 9), 8),
        "parasols": (30, 6, 6, 3.17, 8, 13, (7, 8), 4),
    }.items()
}
TABLE_2 = {
    task: dict(zip(("between_targets", "to_others", "first", "later"), row, strict=True))
    for task, row in {
        "cups": ("some small, some big", "big", "easy", "some easy, all hard"),
        "cars": ("small", "small", "hard", "easy"),
        "animals": ("big", "big", "easy", "hard"),
        "elephants": ("small", "intermediate", "easy", "intermediate"),
        "parasols": ("small", "big", "easy", "easy"),
    }.items()
}

PERCENTS = tuple(range(5, 101, 5))
"""The percentages of each image's candidates at which Table 3 stops the search."""
TABLE_3A = {
    "found": (13, 28, 50, 58, 64, 72, 79, 82, 86, 88, 90, 92, 94, 95, 96, 96, 97, 99, 99, 100),
    "reached": 487,
    "one_face": 35,
}
TABLE_3B = {
    "time": (21, 28, 34, 39, 44, 49, 54, 58, 62, 66, 70, 74, 78, 81, 84, 87, 90, 93, 96, 100),
    "found": (17, 34, 48, 57, 67, 74, 81, 84, 86, 88, 92, 93, 93, 95, 96, 97, 97, 98, 99, 100),
}

FIXATIONS = {
    "1": {"absent": {"similar": 2.99, "dissimilar": 1.76}, "present": {"similar": 0.88, "dissimilar": 0.41}},
    "2": {"absent": {"similar": 1.96, "dissimilar": 0.94}, "present": {"similar": 0.54, "dissimilar": 0.22}},
}
"""Human observers' mean fixations on distractors per trial, by experiment, condition and distractor kind."""
ACCURACY = {"1": 96.32, "2": 96.30}
"""Human observers' percentage of correct responses, by experiment."""
