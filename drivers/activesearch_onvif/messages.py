"""Building and parsing of SOAP messages.

Requests follow the ONVIF schemas. Replies are parsed by local name, because few cameras follow the schemas.
"""

import base64
import hashlib
import math
import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from lxml import etree
from lxml.builder import ElementMaker

type Element = Any

# XML namespaces. Those of the ONVIF services also identify the services.
DEVICE = "http://www.onvif.org/ver10/device/wsdl"
MEDIA = "http://www.onvif.org/ver10/media/wsdl"
MEDIA2 = "http://www.onvif.org/ver20/media/wsdl"
PTZ = "http://www.onvif.org/ver20/ptz/wsdl"
SOAP = "http://www.w3.org/2003/05/soap-envelope"
_SCHEMA = "http://www.onvif.org/ver10/schema"
_WS_SECURITY_PREFIX = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-"


def create_element_maker(prefix: str, namespace: str) -> Element:
    """Return a factory on which `.Name(*children)` builds the element `Name` in `namespace`."""
    return ElementMaker(namespace=namespace, nsmap={prefix: namespace})


# Each factory is named for the prefix that the specifications use.
tds = create_element_maker("tds", DEVICE)
trt = create_element_maker("trt", MEDIA)
tr2 = create_element_maker("tr2", MEDIA2)
tptz = create_element_maker("tptz", PTZ)
tt = create_element_maker("tt", _SCHEMA)
_soap = create_element_maker("s", SOAP)
_wsse = create_element_maker("wsse", f"{_WS_SECURITY_PREFIX}wssecurity-secext-1.0.xsd")
_wsu = create_element_maker("wsu", f"{_WS_SECURITY_PREFIX}wssecurity-utility-1.0.xsd")


def build_security_header(user: str, password: str, camera_time: datetime, use_plain_text: bool) -> Element:
    """Return a WS-Security UsernameToken header, with a digest of `password` unless `use_plain_text`."""
    nonce, created = secrets.token_bytes(16), camera_time.strftime("%Y-%m-%dT%H:%M:%SZ")
    digest = base64.b64encode(hashlib.sha1(nonce + created.encode() + password.encode()).digest()).decode()
    password_type = "PasswordText" if use_plain_text else "PasswordDigest"
    type_uri = f"{_WS_SECURITY_PREFIX}username-token-profile-1.0#{password_type}"
    encoding_uri = f"{_WS_SECURITY_PREFIX}soap-message-security-1.0#Base64Binary"
    return _wsse.Security(
        _wsse.UsernameToken(
            _wsse.Username(user),
            _wsse.Password(password if use_plain_text else digest, Type=type_uri),
            _wsse.Nonce(base64.b64encode(nonce).decode(), EncodingType=encoding_uri),
            _wsu.Created(created),
        )
    )


def build_envelope(body: Element, *headers: Element) -> bytes:
    """Return the serialized SOAP envelope for `body` and `headers`."""
    header_elements = [_soap.Header(*headers)] if headers else []
    envelope = _soap.Envelope(*header_elements, _soap.Body(body))
    return bytes(etree.tostring(envelope, xml_declaration=True, encoding="UTF-8"))


def parse_body(data: bytes) -> Element | None:
    """Return the first element in the SOAP body of `data`, with namespaces removed, or None.

    Malformed XML is recovered where possible. Entities are not resolved.
    """
    parser = etree.XMLParser(recover=True, resolve_entities=False, no_network=True, remove_comments=True)
    try:
        root = etree.fromstring(data.strip(), parser)
    except etree.XMLSyntaxError:
        return None
    if root is None:
        return None
    for element in root.iter(etree.Element):
        try:
            element.tag = element.tag.rpartition("}")[2].rpartition(":")[2]
        except ValueError:  # the recovering parser accepts local names that are not valid XML names
            element.tag = "_"
    return root.find("Body/*")


def iterate_elements(parent: Element | None, path: str) -> Iterator[Element]:
    """Iterate over the elements that match `path` under `parent`; over none if `parent` is None."""
    return iter(()) if parent is None else iter(parent.iterfind(path))


def get_text(parent: Element | None, path: str) -> str:
    """Return the stripped text of the first element that matches `path`, or an empty string."""
    return "" if parent is None else str(parent.findtext(path) or "").strip()


def parse_number(text: str | None) -> float | None:
    """Return `text` as a float, or None if it is missing, malformed or not finite."""
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) else None
