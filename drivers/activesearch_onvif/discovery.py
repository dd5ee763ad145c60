"""WS-Discovery of the ONVIF cameras on the local networks."""

import asyncio
import socket
import struct
import uuid
from contextlib import suppress

from lxml import etree
from yarl import URL

from activesearch_onvif import messages

_MULTICAST_ENDPOINT = "239.255.255.250", 3702
_DISCOVERY_NAMESPACE = "http://schemas.xmlsoap.org/ws/2005/04/discovery"
_LISTEN_DURATION_S = 2.0
_PROBE_REPEAT_COUNT = 2
"""Each probe is sent this many times, because datagrams can be lost."""
_MAX_DATAGRAM_BYTES = 65535
_DEVICE_TYPES = (
    ("tds", messages.DEVICE, "Device"),
    ("dn", "http://www.onvif.org/ver10/network/wsdl", "NetworkVideoTransmitter"),
)
"""ONVIF Core requires the first, and older cameras match only the second. A device must match every type in
a probe, so each type has its own probe."""


def _build_probe(prefix: str, namespace: str, type_name: str) -> bytes:
    wsa = messages.create_element_maker("a", "http://schemas.xmlsoap.org/ws/2004/08/addressing")
    namespaces = {"d": _DISCOVERY_NAMESPACE, prefix: namespace}
    probe = etree.Element(f"{{{_DISCOVERY_NAMESPACE}}}Probe", nsmap=namespaces)
    etree.SubElement(probe, f"{{{_DISCOVERY_NAMESPACE}}}Types").text = f"{prefix}:{type_name}"
    return messages.build_envelope(
        probe,
        wsa.Action(f"{_DISCOVERY_NAMESPACE}/Probe"),
        wsa.MessageID(uuid.uuid4().urn),
        wsa.To("urn:schemas-xmlsoap-org:ws:2005:04:discovery"),
    )


def parse_device_url(reply: bytes, sender_host: str) -> str | None:
    """Return the device service URL in the probe `reply`, with `sender_host` as its host, or None."""
    if b"onvif" not in reply.lower():  # printers and file servers reply to probes for any type named Device
        return None
    for advertised_url in messages.get_text(messages.parse_body(reply), ".//XAddrs").split():
        with suppress(ValueError):
            if (url := URL(advertised_url)).scheme in ("http", "https"):
                return str(url.with_host(sender_host).with_user(None))
    return None


async def discover_cameras() -> list[str]:
    """Probe every network interface, and return the sorted device service URLs of the cameras that reply."""
    urls, loop = set(), asyncio.get_running_loop()
    probes = [_build_probe(*device_type) for device_type in _DEVICE_TYPES]
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
        udp_socket.setblocking(False)
        for interface_index, _ in _PROBE_REPEAT_COUNT * socket.if_nameindex():
            with suppress(OSError):  # the interface is down, or has no multicast
                ip_mreqn = struct.pack("8xi", interface_index)
                udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, ip_mreqn)
                for probe in probes:
                    udp_socket.sendto(probe, _MULTICAST_ENDPOINT)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LISTEN_DURATION_S):
                while True:
                    reply, (sender_host, _) = await loop.sock_recvfrom(udp_socket, _MAX_DATAGRAM_BYTES)
                    urls.add(parse_device_url(reply, sender_host))
    return sorted(filter(None, urls))
