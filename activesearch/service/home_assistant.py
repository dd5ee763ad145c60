"""Builds the MQTT discovery messages that register a camera as a Home Assistant device."""

import json
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from activesearch.service.config import make_slug
from activesearch.service.settings import MqttSettings

_VERSION = version("activesearch")
_DEFAULT_PREFIX = MqttSettings.model_fields["prefix"].default


def build_node_id(base_topic: str, camera_name: str) -> str:
    """Return the device id, which is unique to `base_topic`. It omits the default `mqtt.prefix`."""
    has_default_prefix = base_topic == f"{_DEFAULT_PREFIX}/{make_slug(camera_name)}"
    return (
        build_default_node_id(camera_name) if has_default_prefix else f"activesearch_{make_slug(base_topic)}"
    )


def build_default_node_id(camera_name: str) -> str:
    """Return the device id under the default `mqtt.prefix`."""
    return f"activesearch_{make_slug(camera_name)}"


def build_count_topic(base_topic: str, label: str) -> str:
    return f"{base_topic}/count/{make_slug(label)}"


def build_discovery_messages(
    discovery_prefix: str, base_topic: str, camera_name: str, labels: Iterable[str]
) -> dict[str, str]:
    """Return one JSON payload per entity, by topic. The camera's own topics start with `base_topic`."""
    counter_fields = {"state_class": "measurement", "icon": "mdi:counter"}
    entities: dict[tuple[str, str], dict[str, Any]] = {
        ("switch", "paused"): {
            "name": "Paused",
            "state_topic": f"{base_topic}/paused",
            "command_topic": f"{base_topic}/paused/set",
            "icon": "mdi:pause",
        },
        ("image", "picture"): {
            "name": "Last detection",
            "image_topic": f"{base_topic}/picture",
            "content_type": "image/jpeg",
        },
        ("sensor", "state"): {"name": "State", "state_topic": f"{base_topic}/state"},
        ("sensor", "count"): {"name": "Objects", "state_topic": f"{base_topic}/count", **counter_fields},
    }
    for label in labels:
        entities["sensor", f"count_{make_slug(label)}"] = {
            "name": f"{label} count",
            "state_topic": build_count_topic(base_topic, label),
            **counter_fields,
        }
    node_id = build_node_id(base_topic, camera_name)
    common_fields = {
        "availability_topic": f"{base_topic}/availability",
        "device": {
            "identifiers": [node_id],
            "name": camera_name,
            "model": "activesearch",
            "sw_version": _VERSION,
        },
        "origin": {"name": "activesearch", "sw_version": _VERSION},
    }
    messages = {}
    for (platform, entity_key), entity_fields in entities.items():
        payload = {"unique_id": f"{node_id}_{entity_key}"} | entity_fields | common_fields
        messages[f"{discovery_prefix}/{platform}/{node_id}/{entity_key}/config"] = json.dumps(payload)
    return messages
