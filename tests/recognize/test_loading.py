import sys

import pytest

from activesearch.errors import InputError
from activesearch.recognize import labels
from activesearch.recognize.in_process import InProcessClient
from activesearch.recognize.loading import build_recognizer, parse_options
from activesearch.recognize.protocol import Hit, Needs, RecognitionFailed
from tests.recognize.fault_injection import build_look

PLUGIN_SOURCE = """
from activesearch.recognize.protocol import Hit, Needs
def boat(image):
    yield "boat", 1, (0, 0, 2, 2)
    yield {"label": "boat", "score": 0.5, "box": (1, 1, 2, 2), "text": "Ada"}
def return_none(image):
    pass
class TypedRecognizer:
    def __init__(self, size: int, names: list[str] | str = "a", fast: bool = False):
        self.needs, self.arguments = Needs(("a",), size), (size, names, fast)
    def recognize(self, look):
        return []
instance = TypedRecognizer(5)
number = 7
"""


@pytest.fixture(autouse=True)
def _plugin_module(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("plugin", None)


def test_function_name_is_default_label():
    recognizer = build_recognizer("plugin:boat", {"min-px": "12", "whole": "false"})
    assert recognizer.needs == Needs(("boat",), 12, whole=False)
    assert recognizer.recognize(build_look(0)) == [
        Hit("boat", 1, (0, 0, 2, 2)),
        Hit("boat", 0.5, (1, 1, 2, 2), "Ada"),
    ]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("plugin:return_none", {}, "returned None"),
        ("plugin.py:boat", {"labels": "car, bus"}, "'boat' is not declared"),
    ],
)
async def test_invalid_function_result_raises_recognition_failed(name, options, message):
    with pytest.raises(RecognitionFailed, match=message):
        await InProcessClient(build_recognizer(name, options)).request_detections(build_look(0))


def test_options_are_converted_to_annotated_types():
    options = parse_options(["size=007", "names=a=b", "names=12", "Fast=yes"])
    assert build_recognizer("plugin:TypedRecognizer", options).arguments == (7, ["a=b", "12"], True)
    assert build_recognizer("plugin:instance").needs.min_px == 5


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("plugin:TypedRecognizer", {}, "requires the option 'size'"),
        (
            "plugin:TypedRecognizer",
            {"size": 1, "speed": 2},
            "no option 'speed'; its options are: size, names, fast",
        ),
        ("plugin:instance", {"size": 1}, "takes no options"),
        ("plugin:number", {}, "is not a recognizer"),
        ("plugin:absent", {}, "no attribute 'absent'"),
    ],
)
def test_invalid_name_or_options_raise_input_error(name, options, message):
    with pytest.raises(InputError, match=message):
        build_recognizer(name, options)


def test_resolve_labels_ignores_case_and_suggests_alternatives():
    needs = Needs(("person", "traffic light", "boat"), 8)
    assert labels.resolve_labels(needs, ["Traffic_Light", " PERSON", "person"]) == ("traffic light", "person")
    for target, suggestion in [
        ("boats", "matches: boat"),
        ("light", "traffic light"),
        ("x", "its labels are: boat, person"),
    ]:
        with pytest.raises(InputError, match=suggestion):
            labels.resolve_labels(needs, [target])
