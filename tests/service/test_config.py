from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch.errors import InputError
from activesearch.service.config import load_config, make_slug
from tests.common import ROOT

VALID_CONFIG = """\
name = "Quai Süd"
north = 12.5

[camera]
driver = "sim"
timing = "fast"
image = "scenes/quay.jpg"

[recognizer]
name = "codes"

[search]
targets = ["qr"]
thresholds = { Traffic-Light = 0.7 }

[store]
max_days = 7

[log]
format = "json"

[[zones]]
kind = "privacy"
pan = [10, 20]
tilt = [-5, 5]
"""
MQTT_SECTION = '[mqtt]\nhost = "broker"\nusername = "cam"\n'


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, **environment):
        path = tmp_path / "quay.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, environment)

    return load_text


def test_sections_are_parsed_into_their_models(load_text, tmp_path):
    config = load_text(VALID_CONFIG)
    assert isinstance(config.camera, config.driver.settings_model)
    assert config.camera.image == tmp_path / "scenes/quay.jpg"
    assert config.search.thresholds == {"Traffic-Light": 0.7}
    assert (config.name, config.north, config.store.max_days) == ("Quai Süd", 12.5, 7)
    assert config.zones[0].pan == (10, 20)
    assert config.mqtt is None


@pytest.mark.parametrize(
    "content",
    [
        VALID_CONFIG.encode("utf-8-sig"),
        VALID_CONFIG.replace("\n", "\r\n"),
        VALID_CONFIG.replace("\n", "\r"),
        VALID_CONFIG.replace("\n", "  \t\n").rstrip(),
        VALID_CONFIG.replace("[camera]", "[Camera]")
        .replace("driver", "DRIVER")
        .replace("[[zones]]", "[[Zones]]"),
        VALID_CONFIG.replace('"fast"', '"Fast"')
        .replace('"json"', '"JSON"')
        .replace('"privacy"', '"PRIVACY"'),
        VALID_CONFIG.replace('"sim"', '"Sim"'),
        VALID_CONFIG.replace("max_days = 7", 'max-days = "7"').replace("kind", "Kind"),
    ],
)
def test_encoding_line_endings_and_case_do_not_change_config(load_text, content):
    dump_options = {"serialize_as_any": True}
    assert load_text(content).model_dump(**dump_options) == load_text(VALID_CONFIG).model_dump(**dump_options)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (VALID_CONFIG.replace("targets", "tragets"), "search.tragets: unknown key; did you mean targets?"),
        (VALID_CONFIG.replace("[store]", "[stor]"), "stor: unknown key; did you mean store?"),
        (
            VALID_CONFIG.replace("timing", "tripod"),
            "camera.tripod: unknown key; remove it, or use one of: image,",
        ),
        ("max_mb = 5\n" + VALID_CONFIG, "max_mb: unknown key; move it under [store]"),
        (VALID_CONFIG + "north = 3\n", "zones[1].north: unknown key; move it above the first section"),
        (
            VALID_CONFIG.replace("max_days = 7", "port = 7"),
            "store.port: unknown key; move it under [mqtt] or [web]",
        ),
        (VALID_CONFIG.replace("= 7", "= -7"), "store.max_days: should be greater than 0"),
        (VALID_CONFIG.replace("= 7", "= nan"), "store.max_days: should be a finite number"),
        (VALID_CONFIG.replace("= 7", "= true"), "store.max_days: cannot be true or false"),
        (VALID_CONFIG.replace('["qr"]', '"qr"'), "search.targets: should be a list"),
        (VALID_CONFIG.replace("[[zones]]", "[zones]"), "[[double brackets]]"),
        (
            VALID_CONFIG.replace('"json"', '"xml"'),
            "log.format: should be 'auto', 'text', 'journald' or 'json'",
        ),
        (VALID_CONFIG.replace("[10, 20]", "[20, 10]"), "zones[1]: pan = [20, 10] must be [left, right]"),
        (VALID_CONFIG.replace('"sim"', '"axis"'), "camera.driver: 'axis' is not among the installed cameras"),
        (VALID_CONFIG.replace('driver = "sim"', ""), "camera.driver: is missing"),
        (VALID_CONFIG.replace('name = "codes"', ""), "recognizer: set `name`"),
        (
            VALID_CONFIG.replace("max_days = 7", "max_days = 7\nMax_Days = 8"),
            "store.max_days: is given twice",
        ),
        (VALID_CONFIG.replace('"codes"', "“codes”"), "line 10"),
        (VALID_CONFIG.replace("12.5", "12,5"), "line 2"),
        (VALID_CONFIG.replace("scenes/quay", "C:\\scenes\\quay"), "backslash"),
        (VALID_CONFIG + '[events]\naddress = "localhost:7700"', "write tcp://HOST:PORT"),
        (VALID_CONFIG + '[events]\naddress = "tcp://127.0.0.1:*"', "events.address: needs a port"),
        (
            VALID_CONFIG + MQTT_SECTION.replace('"broker"', '"mqtt://broker:1883"'),
            "mqtt.host: should be a name or an IP",
        ),
        (VALID_CONFIG + MQTT_SECTION + 'prefix = "a/#"', "mqtt.prefix: should be words"),
        (VALID_CONFIG + MQTT_SECTION + "password = 1_000", "mqtt.password: should be text; put it in quotes"),
        (VALID_CONFIG + MQTT_SECTION + "password = 007", "quotes"),
        (VALID_CONFIG.encode("utf-16"), "save it with the encoding UTF-8"),
        (VALID_CONFIG.encode("cp1252"), "save it with the encoding UTF-8"),
        ("", "camera.driver: is missing"),
        pytest.param("#" * 1_000_001, "not a config file", id="huge"),
    ],
)
def test_invalid_config_error_names_file_key_and_fix(load_text, tmp_path, text, expected_message):
    with pytest.raises(InputError) as error_info:
        load_text(text)
    [line] = str(error_info.value).splitlines()
    assert line.startswith(f"{tmp_path / 'quay.toml'}: ")
    assert expected_message in line


def test_missing_file_error_suggests_init(tmp_path):
    with pytest.raises(InputError, match=r"none\.toml: No such file.*activesearch init"):
        load_config(tmp_path / "none.toml")


def test_environment_overrides_and_adds_keys(load_text):
    config = load_text(
        VALID_CONFIG,
        ACTIVESEARCH_NAME="007",
        ACTIVESEARCH_STORE__MAX_DAYS="2.5",
        ACTIVESEARCH_SEARCH__TARGETS='["qr", "aruco"]',
        ACTIVESEARCH_RECOGNIZER__OPTIONS='{ model = "a.onnx" }',
        ACTIVESEARCH_MQTT__HOST="::1",
        ACTIVESEARCH_WEB__ENABLED="false",
        ACTIVESEARCH_MODELS="/not/a/config/key",
    )
    assert (config.name, config.store.max_days, config.search.targets) == ("007", 2.5, ["qr", "aruco"])
    assert (config.mqtt.host, config.web.enabled) == ("::1", False)
    assert config.recognizer.options == {"model": "a.onnx"}


@pytest.mark.parametrize("variable", ["STORE__MAX_DAYS", "STORE__DAYS", "STOER__MAX_DAYS", "CAMERA__DRIVER"])
def test_invalid_override_error_names_variable(load_text, variable):
    with pytest.raises(InputError, match=rf"\(from ACTIVESEARCH_{variable}\)"):
        load_text(VALID_CONFIG, **{f"ACTIVESEARCH_{variable}": "soon"})


@pytest.mark.parametrize("password", ["007", "1.10", "true", "[1]", '{"a": 1}', "p@ss#w'rd\\$ =%é"])
def test_password_is_preserved_exactly_and_hidden_in_repr(load_text, password):
    file_config = load_text(f"{VALID_CONFIG}{MQTT_SECTION}password = '''{password}'''")
    environment_config = load_text(VALID_CONFIG + MQTT_SECTION, ACTIVESEARCH_MQTT__PASSWORD=password)
    for config in (file_config, environment_config):
        assert config.mqtt.password.get_secret_value() == password
        assert password not in repr(config.mqtt)


def test_name_and_state_directory_have_defaults(load_text, tmp_path):
    unnamed_config = VALID_CONFIG.partition("\n")[2]
    assert load_text(unnamed_config).name == "quay"
    assert load_text(unnamed_config).state_dir.parts[-2:] == ("activesearch", "quay")
    assert load_text(VALID_CONFIG, STATE_DIRECTORY="/var/lib/a:/var/lib/b").state_dir == Path("/var/lib/a")
    assert (
        load_text('state_dir = "here"\n' + VALID_CONFIG, STATE_DIRECTORY="/x").state_dir == tmp_path / "here"
    )


def test_in_flight_defaults_to_worker_count(load_text):
    assert load_text(VALID_CONFIG, ACTIVESEARCH_RECOGNIZER__WORKERS="3").search.in_flight == 3
    assert load_text(VALID_CONFIG, ACTIVESEARCH_SEARCH__IN_FLIGHT="0").search.in_flight == 0


@given(st.text(min_size=1), st.text(min_size=1))
def test_slugs_are_ascii_and_unique(first_name, second_name):
    assert set(make_slug(first_name).lower()) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-")
    assert (make_slug(first_name) == make_slug(second_name)) == (first_name == second_name)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.toml")), ids=lambda path: path.name)
def test_example_configs_load(path):
    assert load_config(path, {}).search.targets


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        pytest.param("x = " + "[" * 5000 + "]" * 5000, "nested", id="brackets"),
        pytest.param("zones = " + "[" * 400 + "]" * 400, "nested", id="parsable-brackets"),
        pytest.param("x" + ".x" * 100_000 + " = 1", "nested", id="dotted-key"),
        pytest.param("x = " + "9" * 5000, "too many digits", id="digits"),
        ('state_dir = "a\\u0000b"', "state_dir: has a NUL"),
        ('state_dir = ""', "state_dir: is empty"),
        ('state_dir = "~no-such-user/a"', "state_dir: ~no-such-user"),
    ],
)
def test_extreme_value_is_refused_in_one_line(load_text, line, expected):
    with pytest.raises(InputError, match=f"^.*{expected}.*$"):
        load_text(f"{line}\n{VALID_CONFIG.partition('[[zones]]')[0]}")


def test_nested_variable_is_refused(load_text):
    with pytest.raises(InputError, match="not a TOML value"):
        load_text(VALID_CONFIG, ACTIVESEARCH_SEARCH__TARGETS="[" * 5000)


def test_misspelt_variable_is_named(load_text, caplog):
    with pytest.raises(InputError, match=r"ACTIVESEARCH_STORE_MAX_DAYS.*ACTIVESEARCH_STORE__MAX_DAYS"):
        load_text(VALID_CONFIG, ACTIVESEARCH_STORE_MAX_DAYS="1")
    load_text(VALID_CONFIG, ACTIVESEARCH_MAX_DAYS="1", ACTIVESEARCH_SERVER_KEY="a.key")
    assert [message.split()[0] for message in caplog.messages] == ["ACTIVESEARCH_MAX_DAYS"]


def test_timezone_is_case_insensitive(load_text):
    assert load_text(VALID_CONFIG + '[patrol]\ntimezone = "europe/oslo"').patrol.timezone.key == "Europe/Oslo"
