"""Retained topics and Home Assistant ids follow the camera's name and `mqtt.prefix`."""

import json
import sqlite3
from contextlib import closing

import pytest

from activesearch.service import home_assistant
from tests.service.daemon_harness import wait_until
from tests.service.mqtt_broker import MqttListener
from tests.service.outputs import read_retained


def wait_for_image(broker, base):
    wait_until(lambda: f"{base}/picture" in read_retained(broker), f"an image under {base}")


@pytest.mark.parametrize("has_saved_topics", [True, False])
def test_old_topics_are_cleared_after_name_or_prefix_change(daemon_harness, broker, has_saved_topics):
    broker.start()
    daemon_harness.start(name="quay")
    wait_for_image(broker, "activesearch/quay")
    daemon_harness.stop()
    old_topics = read_retained(broker).keys()
    if not has_saved_topics:
        with (
            closing(sqlite3.connect(daemon_harness.state_directory / "events.sqlite")) as connection,
            connection,
        ):
            connection.execute("DELETE FROM notes WHERE key = 'mqtt_topics'")
    prefix = "site" if has_saved_topics else "activesearch"
    daemon_harness.start(name="Quay", mqtt={"prefix": prefix})
    wait_for_image(broker, f"{prefix}/Quay")
    new_topics = read_retained(broker).keys()
    assert not old_topics & new_topics
    assert len(new_topics) == len(old_topics)


def test_home_assistant_ids_include_a_non_default_prefix():
    def get_ids(base):
        messages = home_assistant.build_discovery_messages("homeassistant", base, "camera", ["boat"])
        return {json.loads(payload)["unique_id"] for payload in messages.values()} | {*messages}

    default_ids, north_ids, south_ids = (
        get_ids(f"{prefix}/camera") for prefix in ("activesearch", "north", "south")
    )
    assert {"activesearch_camera_paused", "activesearch_camera_count_boat"} <= default_ids
    assert len(default_ids | north_ids | south_ids) == 3 * len(default_ids)


def test_only_own_discovery_messages_under_unprefixed_id_are_cleared(daemon_harness, broker):
    own_topic, other_topic = (
        f"homeassistant/sensor/activesearch_test/{key}/config" for key in ("count", "a")
    )
    broker.start()
    with closing(MqttListener(broker)) as listener:
        for topic, prefix in (other_topic, "activesearch"), (own_topic, "site"):
            payload = json.dumps({"availability_topic": f"{prefix}/test/availability"})
            listener.client.publish(topic, payload, qos=1, retain=True).wait_for_publish()
    daemon_harness.start(mqtt={"prefix": "site"})
    wait_for_image(broker, "site/test")
    assert read_retained(broker).keys() & {own_topic, other_topic} == {other_topic}
