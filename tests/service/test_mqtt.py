import json
import re
import signal
from contextlib import closing

from activesearch import images
from activesearch.service import home_assistant
from tests.service.daemon_harness import CHURN_CONFIG, SQUARE_CENTRES, wait_until
from tests.service.mqtt_broker import DISCOVERY_TOPIC, PASSWORD, MqttListener


def test_home_assistant_discovery_and_pause_survive_broker_restart(daemon_harness, broker):
    broker.start()
    availability_topic = "activesearch/test/availability"
    with closing(MqttListener(broker)) as listener:
        listener.client.publish("activesearch/test/paused/set", "ON", qos=1, retain=True).wait_for_publish()
        daemon_harness.start(**CHURN_CONFIG)
        listener.wait_for_payload("activesearch/test/count/square", b"%d" % len(SQUARE_CENTRES))
        # A label is announced after its first event, and the tag's may come after the squares'.
        wait_until(lambda: "activesearch/test/count/tag" in listener.latest_payloads, "the tag's count")
        wait_until(lambda: "activesearch/test/picture" in listener.latest_payloads, "the image")
        entities = listener.get_entities()
        assert {entity["availability_topic"] for entity in entities.values()} == {availability_topic}
        assert len({entity["unique_id"] for entity in entities.values()}) == len(entities) == 6
        assert listener.latest_payloads[availability_topic] == b"online"
        assert listener.latest_payloads[entities["sensor", "count_square"]["state_topic"]] == b"3"
        assert images.decode(listener.latest_payloads[entities["image", "picture"]["image_topic"]]).size
        switch = entities["switch", "paused"]
        listener.client.publish(switch["command_topic"], "ON", qos=1)
        listener.wait_for_payload("activesearch/test/state", b"paused")
        listener.wait_for_payload(switch["state_topic"], b"ON")
        published_seq = daemon_harness.get_status().seq
        wait_until(lambda: listener.event_seqs == list(range(1, published_seq + 1)), "every event")

    broker.close()
    wait_until(lambda: "retrying" in daemon_harness.log)
    with daemon_harness.open_control() as control:
        control.resume()
    last_seq = daemon_harness.wait_for_status(lambda status: status.seq > published_seq + 5).seq
    daemon_harness.process.send_signal(signal.SIGSTOP)  # Let the listener reconnect before the daemon.
    broker.start()
    with closing(MqttListener(broker)) as listener:
        daemon_harness.process.send_signal(signal.SIGCONT)
        wait_until(lambda: last_seq in listener.event_seqs, "the events of the outage")
        assert listener.event_seqs[0] in (published_seq, published_seq + 1)  # Delivery is at least once.
        assert listener.event_seqs == sorted(listener.event_seqs)
        assert listener.get_entities() == entities
        assert listener.latest_payloads[availability_topic] == b"online"
        listener.client.publish(switch["command_topic"], "ON", qos=1)
        daemon_harness.wait_for_status(lambda status: status.paused)
        assert daemon_harness.log.count("retrying") == 1
        assert PASSWORD not in daemon_harness.log

        daemon_harness.stop(signal.SIGKILL)
        listener.wait_for_payload(availability_topic, b"offline")
        daemon_harness.start()
        listener.wait_for_payload(availability_topic, b"online")
        assert daemon_harness.stop() == 0
        listener.wait_for_payload(availability_topic, b"offline")


def test_rejected_password_is_logged_once_and_is_not_fatal(daemon_harness, broker):
    broker.start()
    (daemon_harness.directory / "password").write_text("wrong")
    daemon_harness.start().wait_for_status(lambda status: status.seq and status.uptime_s > 3)
    assert daemon_harness.stop() == 0
    assert daemon_harness.log.count("Not authorized") == 1, daemon_harness.log


def test_names_and_labels_are_sanitized_in_topics():
    labels = ["traffic light", "traffic_light", "a/#", "+", "船"]
    messages = home_assistant.build_discovery_messages("homeassistant", "base", "Quai/Süd #2", labels)
    assert len(messages) == 4 + len(labels)
    for topic, payload in messages.items():
        assert DISCOVERY_TOPIC.fullmatch(topic)
        assert re.fullmatch(r"base(/[\w-]+){1,2}", json.loads(payload).get("state_topic", "base/picture"))
