"""Runs the commands and code samples of docs/recognizers.md and docs/protocol.md verbatim."""

import inspect
import re
import shlex
import shutil
import subprocess
import tomllib

import cv2
import pytest

from activesearch import images, models, plugins
from activesearch.planning.settings import SearchSettings
from activesearch.recognize import loading
from activesearch.recognize.pool import RecognizerSettings, WorkerPool
from activesearch_sim import labels
from tests.common import BIN, ENV, ROOT, extract_code_samples, read_doc
from tests.recognize.fault_injection import build_look
from tests.service.daemon_harness import render_square_scene

RECOGNIZERS_PAGE, PROTOCOL_PAGE = read_doc("recognizers.md"), read_doc("protocol.md")
COMMANDS = [line for block in extract_code_samples(RECOGNIZERS_PAGE, "sh") for line in block.splitlines()]


@pytest.fixture
def sample_directory(tmp_path):
    """A directory with the source files and images that the commands refer to."""
    for name, code in re.findall(r"Save this as `(\S+)`:\n\n```python\n(.*?)```", RECOGNIZERS_PAGE, re.S):
        (tmp_path / name).write_text(code)
    photo = render_square_scene()
    photo[300:340, 300:340] = 255
    cv2.imwrite(str(tmp_path / "photo.jpg"), photo)
    cv2.imwrite(str(tmp_path / "crop.jpg"), photo[120:180, 170:230])
    return tmp_path


@pytest.mark.parametrize(
    "line", [line for line in COMMANDS if not re.match("make|activesearch worker", line)]
)
def test_each_command_succeeds(line, sample_directory, require, request):
    if re.search("detector|like|models", line):
        require(
            models.is_prepared(models.DETR) and models.is_prepared(models.DINOV2), "run `activesearch models`"
        )
    if "detector" in line:
        shutil.copy(
            find_image_with_most_people(request.getfixturevalue("shared_directory")).path,
            sample_directory / "photo.jpg",
        )
    result = subprocess.run(shlex.split(line), cwd=sample_directory, env=ENV, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.search(r"Found \d+ target|facebook--detr", result.stdout)


def find_image_with_most_people(shared_directory):
    return max(
        labels.load_annotations(shared_directory / "data/street"),
        key=lambda annotated_image: annotated_image.get_target_boxes("person")[:, 3].sum(),
    )


def test_make_finds_people_in_a_photograph(shared_directory, require, tmp_path):
    export_environment = ROOT / ".ci/tools/export"
    require(
        (export_environment / ".installed").exists() and models.is_prepared(models.DETR),
        "run .ci/install/models.sh",
    )
    cv2.imwrite(
        str(tmp_path / "photo.jpg"),
        images.shrink(images.read(find_image_with_most_people(shared_directory).path), 480),
    )
    [line] = [line for line in COMMANDS if line.startswith("make")]
    make_options = ["-f", ROOT / "Makefile", "-o", "install", f"BIN={BIN}", f"EXPORT={export_environment}"]
    result = subprocess.run(
        [*shlex.split(line), *make_options], cwd=tmp_path, env=ENV, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert re.search(r" person +[01]\.\d\d", result.stdout)


async def test_worker_serves_sample_function(sample_directory, start_worker):
    [line] = [line for line in COMMANDS if line.startswith("activesearch worker")]
    process = start_worker(*shlex.split(line)[2:], cwd=sample_directory)
    async with WorkerPool(RecognizerSettings(addresses=[process.address])) as pool:
        assert (pool.needs.labels, pool.needs.min_px) == (("buoy",), 16)


def test_each_toml_sample_is_valid(sample_directory, monkeypatch):
    *configs, package, last_config = map(tomllib.loads, extract_code_samples(RECOGNIZERS_PAGE, "toml"))
    for config in (*configs, last_config):
        assert RecognizerSettings(**config["recognizer"]).name in plugins.list_names("recognizers")
        assert SearchSettings(**config["search"]) != SearchSettings()
    [(group, entries)] = package["project"]["entry-points"].items()
    (sample_directory / "lamps-1.dist-info").mkdir()
    (sample_directory / "lamps-1.dist-info/METADATA").write_text("Name: lamps\nVersion: 1\n")
    (sample_directory / "lamps-1.dist-info/entry_points.txt").write_text(
        f"[{group}]\nlamps = {entries['lamps']}\n"
    )
    monkeypatch.syspath_prepend(sample_directory)
    assert loading.build_recognizer("lamps", {"brightness": "200"}).brightness == 200


@pytest.mark.parametrize("name", ["faces", "codes", "detector", "like"])
def test_every_option_is_documented(name):
    rows = re.search(rf"(?m)^\| `{name}` \|.*\n(\| \|.*\n)*", RECOGNIZERS_PAGE.partition("## Options")[2])[0]
    documented_options = {
        key for row in rows.splitlines() for key in re.findall(r"`(\w+)`", row.split("|")[2])
    }
    assert documented_options == set(inspect.signature(plugins.load("recognizers", name)).parameters)


async def test_documented_keys_connect_daemon_to_worker(tmp_path, start_worker):
    keys_command, worker_command = map(shlex.split, extract_code_samples(PROTOCOL_PAGE, "sh"))
    subprocess.run(keys_command, cwd=tmp_path, env=ENV, check=True, capture_output=True)
    worker_command[worker_command.index("--bind") + 1] = "tcp://127.0.0.1:*"
    process = start_worker(*worker_command[2:], cwd=tmp_path)
    section = tomllib.loads(extract_code_samples(PROTOCOL_PAGE, "toml")[0])["recognizer"]
    section["addresses"] = [process.address]
    async with WorkerPool(
        RecognizerSettings.model_validate(section, context={"config_directory": tmp_path})
    ) as pool:
        assert await pool.request_detections(build_look(1)) == []
