"""`activesearch-sim train`, which runs torch in the export environment."""

import numpy as np
import pytest

from activesearch import images
from activesearch.errors import InputError
from activesearch.perceive.learnt import Learnt
from activesearch_sim.bench.datasets import load_datasets
from activesearch_sim.commands.train import run_train_command
from activesearch_sim.fit.network_training import build_records, exclude_items
from tests.simulator.commands import write_labelled_dataset


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_labelled_dataset(tmp_path_factory.mktemp("site") / "boats")


def compute_log_likelihood(extractor, annotations):
    """Return the mean log of the share of the boat prior in the cell of each labelled box."""
    prior = extractor.extract_features(images.read(annotations.path)).class_priors["boat"].sum(axis=2)
    centres = (annotations.boxes[:, :2] + annotations.boxes[:, 2:] / 2) / (
        annotations.width,
        annotations.height,
    )
    columns, rows = (centres * prior.shape[::-1]).astype(int).T
    return np.log(prior[rows, columns] / prior.sum()).mean()


def test_training_improves_prior_on_held_out_camera(dataset, export_python, tmp_path):
    run_train_command([dataset], tmp_path, without=["b"], steps=30, batch_size=4, python=str(export_python))
    assert [file.name for file in tmp_path.iterdir()] == ["prior.onnx"]
    held_out = exclude_items(load_datasets([dataset]), ["a"])[0].annotations
    assert (
        compute_log_likelihood(Learnt(tmp_path), held_out) > compute_log_likelihood(Learnt(), held_out) + 0.2
    )


def test_datasets_are_sampled_by_weight_not_image_count(dataset, tmp_path):
    items = load_datasets([dataset, write_labelled_dataset(tmp_path / "small", image_count=1)])
    *boats, small = (record.weight for record in build_records(items, {"small": 3}))
    assert (sum(boats), small) == pytest.approx((1, 3))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"without": ["c"]}, "use one of a, b, boats"),
        ({"without": ["boats"]}, "no labelled target"),
        ({"weight": ["boats=0"]}, "positive number"),
        ({"weight": ["ships=2"]}, "not among the training sets"),
    ],
)
def test_invalid_option_is_rejected_before_training(dataset, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        run_train_command([dataset], tmp_path / "output", **options)
    assert not (tmp_path / "output").exists()
