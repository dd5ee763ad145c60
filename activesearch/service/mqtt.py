"""Publishes the daemon's state and events to an MQTT broker, and receives the pause command from it."""

import asyncio
import json
import logging
import ssl
from contextlib import suppress
from typing import Annotated

import aiomqtt
from pydantic import Field, TypeAdapter

from activesearch import files
from activesearch.errors import InputError
from activesearch.service import home_assistant
from activesearch.service.config import make_slug
from activesearch.service.daemon import Daemon
from activesearch.service.privacy import BLACK_JPEG
from activesearch.service.settings import MqttSettings
from activesearch.service.store import StoreError

log = logging.getLogger(__name__)

RECONNECT_DELAY_S = 2.0
MAX_LABELS = 100
_DEFAULT_PORT, _DEFAULT_TLS_PORT = 1883, 8883
_PUBLISHED_SEQ_KEY = "mqtt"
_RETAINED_TOPICS_KEY = "mqtt_topics"
_RETAINED_TOPIC_NAMES = ("availability", "count", "paused", "picture", "state")
_TOPIC_SET_ADAPTER = TypeAdapter(set[Annotated[str, Field(pattern=r"^[\w/-]+$")]])


class MqttBridge:
    """Reads events from the journal by sequence number, so none is lost while the broker is unreachable."""

    def __init__(self, settings: MqttSettings, daemon: Daemon) -> None:
        self._settings = settings
        self._daemon = daemon
        self._journal = daemon.journal
        self._base_topic = f"{settings.prefix}/{make_slug(daemon.config.name)}"
        self._availability_topic = f"{self._base_topic}/availability"
        self._command_topic = f"{self._base_topic}/paused/set"
        self._image_topic = f"{self._base_topic}/picture"
        self._password = _read_password(settings)
        self._tls_context = _create_tls_context(settings)
        saved_seq = self._journal.store.get_metadata(_PUBLISHED_SEQ_KEY)
        self._has_run_before = saved_seq is not None
        self._published_seq: int = self._journal.last_seq if saved_seq is None else saved_seq
        self._is_error_logged = False
        self._labels: set[str] = set()
        self._retained_topics: set[str] = set()
        self._image_seq = 0
        """The sequence number of the event whose crop is to be retained, or 0 if there is none."""
        self._published_image_key: tuple[int, str] | None = None
        """The sequence number and privacy version of the crop that is retained now."""

    async def run(self) -> None:
        """Connect and reconnect until cancelled. Only the first error of each outage is logged."""
        await self._load_state()
        await self._save_published_seq()
        while True:
            try:
                await self._run_connection()
            except* (aiomqtt.MqttError, StoreError) as errors:
                if not self._is_error_logged:
                    log.warning("MQTT broker %s: %s; retrying", self._settings.host, errors.exceptions[0])
                self._is_error_logged = True
            await asyncio.sleep(RECONNECT_DELAY_S)

    async def _run_connection(self) -> None:
        settings = self._settings
        async with self._create_client() as client:
            log.info("connected to the MQTT broker %s", settings.host)
            self._is_error_logged, self._published_image_key = False, None
            await client.subscribe(self._command_topic, qos=1)
            camera_name = self._daemon.config.name
            node_id = home_assistant.build_node_id(self._base_topic, camera_name)
            unprefixed_id = home_assistant.build_default_node_id(camera_name)
            if settings.discovery and node_id != unprefixed_id:
                await client.subscribe(f"{settings.discovery_prefix}/+/{unprefixed_id}/+/config", qos=1)
            try:
                async with asyncio.TaskGroup() as task_group:
                    task_group.create_task(self._receive_messages(client))
                    task_group.create_task(self._publish_changes(client))
            finally:  # The broker does not publish the will after a clean disconnection.
                with suppress(aiomqtt.MqttError):
                    await client.publish(self._availability_topic, "offline", qos=1, retain=True, timeout=1)

    def _create_client(self) -> aiomqtt.Client:
        settings = self._settings
        return aiomqtt.Client(
            settings.host,
            settings.port or (_DEFAULT_TLS_PORT if settings.tls else _DEFAULT_PORT),
            username=settings.username,
            password=self._password,
            # With a fixed id, a new connection takes over a dead one, whose will then cannot arrive late.
            identifier=f"activesearch-{self._journal.store.id[:10]}",
            will=aiomqtt.Will(self._availability_topic, "offline", qos=1, retain=True),
            tls_context=self._tls_context,
            keepalive=20,
            timeout=10,
            max_queued_incoming_messages=2 * MAX_LABELS,
        )

    async def _receive_messages(self, client: aiomqtt.Client) -> None:
        async for message in client.messages:
            if message.topic.value != self._command_topic:
                await self._clear_unprefixed_discovery(client, message)
                continue
            command = message.payload.strip().upper()
            # A retained command is stale, and would override later ones at each connection.
            if command in (b"ON", b"OFF") and not message.retain:
                await self._daemon.controller.set_paused(command == b"ON")

    async def _clear_unprefixed_discovery(self, client: aiomqtt.Client, message: aiomqtt.Message) -> None:
        """Clear a discovery `message` under the default prefix's node id, unless another camera owns it."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if json.loads(message.payload)["availability_topic"] == self._availability_topic:
                await client.publish(message.topic.value, b"", qos=1, retain=True)

    async def _publish_changes(self, client: aiomqtt.Client) -> None:
        published_payloads: dict[str, str] = {}
        revision = None
        while True:
            revision = await self._daemon.notifier.wait_for_change(revision)
            published_payloads = await self._publish_retained_state(client, published_payloads)
            while self._published_seq < self._journal.last_seq:
                await self._publish_event_batch(client)
                published_payloads = await self._publish_retained_state(client, published_payloads)

    async def _publish_retained_state(
        self, client: aiomqtt.Client, published_payloads: dict[str, str]
    ) -> dict[str, str]:
        """Publish the image, and the payloads that differ from `published_payloads`. Return all payloads."""
        payloads = self._build_retained_payloads()
        topics = {*payloads, self._image_topic} if self._image_seq else set(payloads)
        await self._update_retained_topics(client, topics)
        for topic, payload in payloads.items():
            if published_payloads.get(topic) != payload:
                await client.publish(topic, payload, qos=1, retain=True)
        await self._publish_image(client)
        return payloads

    async def _update_retained_topics(self, client: aiomqtt.Client, topics: set[str]) -> None:
        """Clear every retained topic that is not in `topics`, then save `topics` before they are used."""
        if topics != self._retained_topics:
            for topic in sorted(self._retained_topics - topics):
                await client.publish(topic, b"", qos=1, retain=True)
            self._retained_topics = topics
            await self._journal.save_metadata(_RETAINED_TOPICS_KEY, json.dumps(sorted(topics)))

    async def _publish_image(self, client: aiomqtt.Client) -> None:
        """Replace the retained crop if there is a newer one, or if the privacy version has changed."""
        privacy_filter = self._daemon.privacy_filter
        image_key = self._image_seq, privacy_filter.version
        if not self._image_seq or image_key == self._published_image_key:
            return
        batch, _ = await self._journal.read_events_after(self._image_seq - 1)
        events = await privacy_filter.filter_for_output(
            [event for event in batch[:1] if event.seq == self._image_seq]
        )
        jpeg = events[0].crop if events else b""
        # After an empty payload, Home Assistant would keep displaying the previous image.
        await client.publish(self._image_topic, jpeg or BLACK_JPEG, qos=1, retain=True)
        self._published_image_key = image_key

    async def _publish_event_batch(self, client: aiomqtt.Client) -> None:
        stored_events, last_seq = await self._journal.read_events_after(self._published_seq)
        for stored_event in stored_events:
            event_without_crop = stored_event.model_copy(update={"crop": b""})
            [event] = await self._daemon.privacy_filter.filter_for_output([event_without_crop])
            await client.publish(f"{self._base_topic}/events", event.model_dump_json(), qos=1)
            self._published_seq = event.seq
            self._labels.add(event.label)
            if event.topic != "object.gone":
                self._image_seq = event.seq
        if not stored_events:
            self._published_seq = last_seq
        await self._save_published_seq()

    async def _save_published_seq(self) -> None:
        await self._journal.save_metadata(_PUBLISHED_SEQ_KEY, self._published_seq)

    async def _load_state(self) -> None:
        """Read the labels, the latest event's number, and the topics that earlier runs left retained."""
        journal = self._journal
        self._labels.update(await self._daemon.history.list_labels())
        latest_event = await journal.read_latest_event()
        self._image_seq = latest_event.seq if latest_event else 0
        saved_topics = await journal.run_in_store_thread(journal.store.get_metadata, _RETAINED_TOPICS_KEY)
        try:
            self._retained_topics = _TOPIC_SET_ADAPTER.validate_json(saved_topics)
        except ValueError:
            if self._has_run_before:
                # The latest event has the camera name under which the topics were last published.
                camera_name = latest_event.camera if latest_event else self._daemon.config.name
                self._retained_topics = self._infer_retained_topics(camera_name)

    def _infer_retained_topics(self, camera_name: str) -> set[str]:
        """Return the topics that a run under `camera_name` would have left retained."""
        settings, labels = self._settings, sorted(self._labels)[:MAX_LABELS]
        base_topic = f"{settings.prefix}/{make_slug(camera_name)}"
        return {
            *(f"{base_topic}/{name}" for name in _RETAINED_TOPIC_NAMES),
            *(home_assistant.build_count_topic(base_topic, label) for label in labels),
            *home_assistant.build_discovery_messages(
                settings.discovery_prefix, base_topic, camera_name, labels
            ),
        }

    def _build_retained_payloads(self) -> dict[str, str]:
        """Return the current payload of each retained topic except the image's, in publishing order."""
        status, base_topic, settings = self._daemon.get_status(), self._base_topic, self._settings
        labels = sorted(self._labels | set(self._daemon.target_labels))[:MAX_LABELS]
        payloads: dict[str, str] = {}
        if settings.discovery:
            payloads |= home_assistant.build_discovery_messages(
                settings.discovery_prefix, base_topic, status.camera, labels
            )
        for label in labels:
            payloads[home_assistant.build_count_topic(base_topic, label)] = str(status.present.get(label, 0))
        return payloads | {
            f"{base_topic}/count": str(sum(status.present.values())),
            f"{base_topic}/state": status.state,
            f"{base_topic}/paused": "ON" if status.paused else "OFF",
            self._availability_topic: "online",
        }


def _read_password(settings: MqttSettings) -> str | None:
    if settings.password_file:
        return files.read_secret(settings.password_file, "the broker's password")
    return settings.password.get_secret_value() if settings.password else None


def _create_tls_context(settings: MqttSettings) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=settings.ca_file) if settings.tls else None
    except OSError as error:
        raise InputError(f"mqtt.ca_file: {settings.ca_file}: {error.strerror}") from None
