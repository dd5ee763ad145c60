"""Rewriting of the URLs that a camera advertises."""

from yarl import URL


def _split_url(url: str) -> tuple[str, str, int | None, str]:
    """Return the scheme, authority, explicit port and path with query of a possibly malformed `url`."""
    scheme, separator, remainder = url.partition("://")
    authority, slash, path = (remainder if separator else url).partition("/")
    port = authority.rpartition("@")[2].rpartition("]")[2].partition(":")[2]
    is_valid_port = len(port) <= 5 and port.isdecimal() and 0 < int(port) < 2**16
    return scheme.lower() if separator else "", authority, int(port) if is_valid_port else None, slash + path


def _get_http_port(url: str) -> int | None:
    """Return the explicit or default port of `url`, or None if it is not an HTTP URL with an authority."""
    scheme, authority, port, _ = _split_url(url)
    default_port = {"http": 80, "https": 443}.get(scheme)
    return (port or default_port) if default_port and authority else None


def replace_host(advertised_url: str, address: URL, service_url: str = "") -> URL | None:
    """Return `advertised_url` on the host of the configured `address`, or None if it is empty or invalid.

    Cameras behind NAT advertise their own address, and a reply must not send the password to another host.
    An HTTP URL takes the scheme and port of `address` too, unless its port differs from that of
    `service_url`, the advertised URL of the ONVIF service. HTTPS is never downgraded to HTTP.
    """
    if not advertised_url:
        return None
    scheme, _, port, path = _split_url(advertised_url)
    http_port, service_port = _get_http_port(advertised_url), _get_http_port(service_url)
    if scheme in ("rtsp", "rtsps"):
        origin = f"{scheme}://{address.host_subcomponent}" + (f":{port}" if port else "")
    elif http_port and service_port and http_port != service_port and scheme in ("https", address.scheme):
        origin = f"{scheme}://{address.host_subcomponent}:{http_port}"
    else:
        origin = str(address.origin())
    try:
        return URL(f"{origin}{path}".replace(" ", "%20"), encoded=True)
    except ValueError:
        return None
