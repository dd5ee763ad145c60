"""The `classic` and `deep` extractors, and novelty."""

import cv2
import numpy as np
import pytest

from activesearch import models
from activesearch.errors import InputError
from activesearch.perceive.classic import Classic
from activesearch.perceive.deep import Deep
from activesearch.perceive.novelty import BackgroundFrame, compute_novelty


def render_sea(*boats, brightness=1.0, shift_px=0, seed=0):
    shore = cv2.resize(np.random.default_rng(0).uniform(30, 120, (12, 160)), (640, 50))
    image = np.vstack([np.full((110, 640), 200.0), shore, np.full((200, 640), 110.0)])
    for x, y in boats:
        image[y - 2 : y + 3, x - 5 : x + 5] = 230
    noise = np.random.default_rng(seed).normal(0, 1.5, image.shape)
    image = np.roll(image, shift_px, axis=1) * brightness + noise
    return cv2.cvtColor(image.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR)


@pytest.mark.parametrize("shape", [(360, 640), (640, 360), (1080, 1920), (40, 640), (4, 64)])
@pytest.mark.parametrize("max_level", [0, 255])
def test_feature_maps_are_valid_for_any_frame(shape, max_level):
    classic = Classic()
    feature_maps = classic.extract_features(
        np.random.default_rng(0).integers(0, max_level + 1, (*shape, 3), np.uint8)
    )
    assert (feature_maps.prior > 0).all()
    assert np.isfinite(feature_maps.prior).all()
    assert np.isfinite(feature_maps.features).all()
    assert (feature_maps.prior.shape[2], feature_maps.features.shape[2]) == (
        len(feature_maps.sizes),
        classic.length_scales.shape[1],
    )


@pytest.mark.parametrize("extractor_class", [Classic, Deep])
def test_small_objects_on_water_have_high_prior_and_similar_features(extractor_class, require):
    require(extractor_class is Classic or models.is_prepared(models.DINOV2), "run `activesearch models`")
    feature_maps = extractor_class().extract_features(render_sea((204, 204), (484, 220))[96:256])
    prior, (first, second, water) = (
        feature_maps.prior.sum(axis=2),
        feature_maps.features[[13, 15, 15], [25, 60, 40]],
    )
    assert prior[13, 25] > 10 * prior[15, 40]
    assert np.linalg.norm(first - second) < np.linalg.norm(first - water)


@pytest.mark.parametrize(("brightness", "shift_px"), [(1, 0), (0.5, 0), (1.1, 7)])
def test_only_new_object_is_novel_despite_lighting_and_shift(brightness, shift_px):
    uniform_prior, moored_boat = np.ones((45, 80, 1), np.float32), (204, 204)
    earlier_frames = [
        BackgroundFrame.from_image(render_sea(moored_boat, seed=seed), uniform_prior) for seed in (1, 2, 3)
    ]
    novelty = compute_novelty(
        BackgroundFrame.from_image(
            render_sea(moored_boat, (484 - shift_px, 220), brightness=brightness, shift_px=shift_px),
            uniform_prior,
        ),
        earlier_frames,
    )
    new_boat_novelty = novelty[27, 60]
    assert new_boat_novelty > 5
    novelty[26:29, 59:62] = 1
    assert 1 <= novelty.min() <= novelty[:, 2:].max() < new_boat_novelty / 3


def test_fitted_file_for_other_extractor_or_invalid_is_rejected(tmp_path):
    path = tmp_path / "fit.json"
    for text, expected_message in (
        (Classic().prior_model.model_copy(update={"features": "deep"}).model_dump_json(), "deep"),
        ("[]", "not"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=expected_message):
            Classic(path).extract_features(render_sea())
