"""`activesearch-sim bench` and `fit`."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from activesearch.perceive.learnt import Learnt
from activesearch.planning.belief_policy import BeliefPolicy
from activesearch_sim.baselines import policies
from activesearch_sim.bench import datasets, runner
from activesearch_sim.bench.tasks import BenchmarkConfig
from tests.simulator.commands import run_for_error, run_for_json, write_labelled_dataset


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_labelled_dataset(tmp_path_factory.mktemp("boats"))


def test_metrics_match_referee(shared_directory, tmp_path):
    street, trace = shared_directory / "data/street", tmp_path / "trace.jsonl"
    actual = run_for_json("bench", street, "--trace", trace)
    command = [sys.executable, shared_directory / "tools/referee.py", street / "annotations.json", trace]
    expected = json.loads(subprocess.check_output(command))
    for name in "tasks", "found", "mean_vs_pyramid", "t90_vs_pyramid", "mean_vs_raster", "slower_than_raster":
        assert actual[name] == pytest.approx(expected[name], abs=0.011)
    assert all(json.loads(line)["time_s"] > 0 for line in trace.read_text().splitlines())
    assert actual["found"] == 1
    assert actual["mean_vs_pyramid"] > 2.5


async def test_policy_receives_only_frames_and_results(dataset):
    """Neither an undetectable annotation nor, with `is_unnamed`, the name of the label changes the looks."""
    [item, *_], frame_shapes = datasets.load_datasets([dataset]), set()

    class RecordingPolicy(BeliefPolicy):
        def apply_observations(self, frame_observations):
            frame_shapes.add(frame_observations.frame.image.shape)
            super().apply_observations(frame_observations)

    async def collect_looks(annotations):
        results = runner.run_tasks(
            [replace(item, annotations=annotations)],
            lambda spec, _: RecordingPolicy(spec, Learnt()),
            BenchmarkConfig(is_unnamed=True),
        )
        return [result.looks async for [result] in results]

    annotations = item.annotations
    boxes = annotations.boxes[[*range(5), 0]]
    boxes[-1] = 100, 100, 2, 2
    relabelled = replace(annotations, boxes=boxes, labels=["yak"] * 6, is_crowd=annotations.is_crowd[[0] * 6])
    assert await collect_looks(annotations) == await collect_looks(relabelled)
    assert frame_shapes == {(360, 640, 3)}


@pytest.mark.parametrize("policy", policies.POLICY_NAMES)
def test_every_policy_finds_every_target(dataset, policy):
    result = run_for_json("bench", dataset, "--policy", policy, "--max-zoom", 5)
    assert (result["tasks"], result["found"]) == (4, 1)
    assert result["mean_vs_raster"] > (2 if policy in ("vsle", "static") else 0.3)


def test_run_with_noise_delay_and_memory_is_deterministic(dataset):
    arguments = "bench", dataset, "--warm", "--late", "--miss", 0.2, "--false-alarm", 0.05, "--aim-error", 0.2
    first = run_for_json(*arguments)
    assert first == run_for_json(*arguments)
    assert first["found"] == 1
    assert first["mean_vs_pyramid"] > 2


@pytest.mark.parametrize(("is_unnamed", "expected_label"), [(False, "boat"), (True, "target")])
def test_search_receives_label_name_unless_unnamed(dataset, is_unnamed, expected_label):
    [item, *_] = datasets.load_datasets([dataset])
    spec = runner.build_search_spec(BenchmarkConfig(is_unnamed=is_unnamed), item, "boat")
    assert list(spec.labels) == list(spec.needs.labels) == [expected_label]


def test_fitted_model_generalizes_to_held_out_camera(dataset, tmp_path):
    assert run_for_json("fit", dataset, "--without", "b", "--out", tmp_path / "site.json")["cameras"] == ["a"]
    fitted = run_for_json("bench", dataset, "--fitted", tmp_path / "site.json")
    held_out = run_for_json("fit", dataset, "--cross-validate")
    assert min(fitted["mean_vs_pyramid"], held_out["mean_vs_pyramid"]) > 3
    assert held_out["held_out"] == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bench", "--max-zoom", 1], "needs a zoom"),
        (["bench", "--features", "shallow"], "classic, deep, learnt"),
        (["bench", "--trace", "absent/trace"], "directory that exists"),
        (["bench", "--fitted", "absent.json"], "absent.json"),
        (["fit"], "either --out"),
        (["fit", "--cross-validate", "--without", "c"], "the cameras are a, b"),
    ],
)
def test_invalid_argument_gives_one_line_error(dataset, arguments, cause, tmp_path):
    assert cause in run_for_error(*arguments, dataset, cwd=tmp_path)
