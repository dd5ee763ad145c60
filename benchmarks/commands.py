"""Times each command that works on files, on a typical input and on one ten times as large.

    python -m benchmarks.commands [search|datasets|paper|settings|models]...

`models` needs ACTIVESEARCH_EXPORT_PYTHON, and prepares untrained DINOv2 models of about 90 and 900 MB.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2

from activesearch_sim.scenes import warehouse
from benchmarks.timing import print_timings, time_command
from tests.simulator.commands import write_labelled_dataset
from tests.simulator.paper.data import generate_datasets

_SAVE_UNTRAINED_MODEL_SCRIPT = """
import sys, transformers
config = transformers.Dinov2Config(hidden_size=int(sys.argv[1]), num_attention_heads=6, patch_size=14)
transformers.Dinov2Model(config).save_pretrained("weights")
open("weights/preprocessor_config.json", "w").write("{}")
"""


def time_command_lines(directory: Path, *command_lines: str) -> dict[str, float]:
    return {line: time_command(line.split(), directory) for line in command_lines}


def time_search(directory: Path, size_factor: int) -> dict[str, float]:
    """The typical input is one image of 13 megapixels."""
    scale = 0.75 * size_factor**0.5
    cv2.imwrite(str(directory / "a.jpg"), cv2.resize(warehouse.generate_scene()[0], None, fx=scale, fy=scale))
    decode_s = time_command([sys.executable, "-c", "import cv2; cv2.imread('a.jpg')"], directory)
    command_line = "activesearch-sim a.jpg --recognizer codes --max-zoom 10 --max-looks 50 --no-tour"
    return time_command_lines(directory, command_line) | {"decoding it in OpenCV": decode_s}


def time_dataset_commands(directory: Path, size_factor: int) -> dict[str, float]:
    """The typical input is four labelled images."""
    write_labelled_dataset(directory / "set", 4 * size_factor)
    return time_command_lines(
        directory,
        "activesearch-sim set/images --labels set --max-targets 5",
        "activesearch-sim bench set",
        "activesearch-sim fit set --out fit.json",
        "activesearch-sim difficulty set",
        "activesearch similar set/images/0.jpg set/images",
    )


def time_paper(directory: Path, size_factor: int) -> dict[str, float]:
    """The typical input is 130 face images, as in MIT+CMU but smaller. COIL always has 90 objects."""
    generate_datasets(directory / "data", 90, 130 * size_factor)
    return time_command_lines(directory, "activesearch-sim paper data")


def time_settings_commands(directory: Path, size_factor: int) -> dict[str, float]:
    """The typical input is three targets, or three key pairs."""
    names = [f"name{index}" for index in range(3 * size_factor)]
    init_command = ["activesearch", "init", "192.0.2.7", "--target", ",".join(names)]
    return {
        "activesearch init": time_command(init_command, directory),
        "activesearch keys": time_command(["activesearch", "keys", *names], directory),
    }


def time_models(directory: Path, size_factor: int) -> dict[str, float]:
    """The size of the weights is proportional to the square of `hidden_size`."""
    hidden_size = 6 * round(64 * size_factor**0.5)
    python = os.environ["ACTIVESEARCH_EXPORT_PYTHON"]
    time_command([python, "-c", _SAVE_UNTRAINED_MODEL_SCRIPT, hidden_size], directory)
    return time_command_lines(directory, "activesearch models weights --folder prepared")


def print_startup_times(directory: Path) -> None:
    import_s = time_command([sys.executable, "-c", "import typer"], directory, repeat_count=21)
    for program in "activesearch", "activesearch-sim":
        help_s = time_command([program, "--help"], directory, repeat_count=21)
        print(f"{program} --help: {help_s:.3f} s, {help_s / import_s:.2f}× importing typer")
    print(f"activesearch-sim demo: {time_command(['activesearch-sim', 'demo'], directory):.1f} s")


BENCHMARKS = {
    "search": time_search,
    "datasets": time_dataset_commands,
    "paper": time_paper,
    "settings": time_settings_commands,
    "models": time_models,
}


def run_benchmark(name: str, size_factor: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        return BENCHMARKS[name](Path(directory), size_factor)


if __name__ == "__main__":
    if not sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            print_startup_times(Path(temporary_directory))
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        print_timings(partial(run_benchmark, benchmark_name))
