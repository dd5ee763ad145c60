"""Runs discovery against three WS-Discovery responders and prints the URLs. Needs a network namespace."""

import asyncio
import json
import socket

from lxml import etree

from activesearch_onvif.discovery import discover_cameras

ADDRESSES_BY_TYPE = {
    "{http://www.onvif.org/ver10/device/wsdl}Device": "http://127.0.0.1:1/onvif/device_service",
    "{http://www.onvif.org/ver10/network/wsdl}NetworkVideoTransmitter": "http://127.0.0.1:2/onvif/device_service",
}
PRINTER_ADDRESS = "http://127.0.0.1:3/wsd"


class Responders(asyncio.DatagramProtocol):
    """Each camera replies if it has every probed type. The printer replies to every probe."""

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, sender):
        element = etree.fromstring(data).find(".//{*}Types")
        names = (name.split(":") for name in element.text.split())
        probed_types = {f"{{{element.nsmap[prefix]}}}{name}" for prefix, name in names}
        addresses = [address for name, address in ADDRESSES_BY_TYPE.items() if probed_types <= {name}]
        for address in *addresses, PRINTER_ADDRESS:
            reply = f"<E><Body><ProbeMatches><XAddrs>{address}</XAddrs></ProbeMatches></Body></E>"
            self.transport.sendto(reply.encode(), sender)


async def main():
    listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    listener.bind(("239.255.255.250", 3702))
    membership = socket.inet_aton("239.255.255.250") + socket.inet_aton("127.0.0.1")
    listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
    await asyncio.get_running_loop().create_datagram_endpoint(Responders, sock=listener)
    print(json.dumps(await discover_cameras()))


if __name__ == "__main__":
    asyncio.run(main())
