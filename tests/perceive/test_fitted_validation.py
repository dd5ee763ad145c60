"""An invalid file from `activesearch-sim fit` raises an error that names the field."""

import json

import numpy as np
import pytest

from activesearch.errors import InputError
from activesearch.perceive.classic import Classic

FIELDS = Classic().prior_model.model_dump()


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("[" * 100_000 + "]" * 100_000, "recursion limit"),
        ({"weights": [*FIELDS["weights"][1:], [1.0]]}, "every row of `weights`"),
        ({"weights": FIELDS["weights"][1:]}, "rows of `weights`"),
        ({"groups": FIELDS["groups"] | {"colour": 4}}, "`groups`"),
        ({"groups": FIELDS["groups"] | {"colour": 10**12}}, r"groups\.colour"),
        ({"kernel": FIELDS["kernel"] | {"pan_width": 0}}, r"kernel\.pan_width"),
        ({"kernel": FIELDS["kernel"] | {"look": -1}}, r"kernel\.look"),
        ({"kernel": FIELDS["kernel"] | {"pan_widht": 3}}, r"kernel\.pan_widht"),
    ],
    ids=["nested", "ragged", "row-count", "group-size", "huge-group", "zero-width", "negative", "misspelt"],
)
def test_invalid_fitted_file_is_rejected(tmp_path, content, expected_message):
    path = tmp_path / "fitted.json"
    path.write_text(content if isinstance(content, str) else json.dumps(FIELDS | content))
    with pytest.raises(InputError, match=expected_message):
        Classic(path).extract_features(np.zeros((90, 160, 3), np.uint8))
