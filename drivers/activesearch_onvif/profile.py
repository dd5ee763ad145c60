"""Parsing of a camera's service URLs, media profiles and move timeout."""

import math
from datetime import timedelta
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from activesearch.camera.protocol import CameraUnsupported
from activesearch_onvif.faults import CONFIGURATION_RETRY_S
from activesearch_onvif.messages import MEDIA, MEDIA2, PTZ, Element, get_text, iterate_elements, parse_number


class MediaProfile(NamedTuple):
    token: str
    ptz_configuration: Element


def parse_service_urls(reply: Element | None) -> dict[str, str]:
    """Return the media and PTZ service URLs by namespace, from a GetServices or GetCapabilities `reply`."""
    urls = {
        get_text(service, "Namespace"): get_text(service, "XAddr")
        for service in iterate_elements(reply, "Service")
    }
    for namespace, tag in (MEDIA, "Media"), (PTZ, "PTZ"):
        urls.setdefault(namespace, get_text(reply, f"Capabilities/{tag}/XAddr"))
    return {namespace: url for namespace, url in urls.items() if url and namespace in (MEDIA, MEDIA2, PTZ)}


def _get_profile_rank(profile: Element) -> tuple[float, bool]:
    """Return the sort key of `profile`: its pixel count, then whether its encoding is not JPEG."""
    width = parse_number(get_text(profile, ".//Resolution/Width")) or 0
    height = parse_number(get_text(profile, ".//Resolution/Height")) or 0
    return width * height, get_text(profile, ".//Encoding") != "JPEG"


def select_profile(reply: Element | None, requested_name: str | None) -> MediaProfile:
    """Return the PTZ profile with the most pixels in a GetProfiles `reply`.

    If `requested_name` is set, only profiles with that token or name are considered.
    """
    profiles = list(iterate_elements(reply, "Profiles"))
    if requested_name is not None:
        tokens = ", ".join(repr(profile.get("token")) for profile in profiles)
        profiles = [
            profile
            for profile in profiles
            if requested_name in (profile.get("token"), get_text(profile, "Name"))
        ]
        if not profiles:
            raise CameraUnsupported(
                f"the camera has no profile {requested_name!r}; set profile to one of: {tokens}",
                CONFIGURATION_RETRY_S,
            )
    for profile in sorted(profiles, key=_get_profile_rank, reverse=True):
        for path in "PTZConfiguration", "Configurations/PTZ":  # in the Media and Media2 services
            if (ptz_configuration := profile.find(path)) is not None:
                return MediaProfile(profile.get("token", ""), ptz_configuration)
    if requested_name is None:
        problem = "no profile of this camera has PTZ"
    else:
        problem = f"the profile {requested_name!r} does not have PTZ"
    raise CameraUnsupported(
        f"{problem}; it may be a fixed camera, or the account may not move it", CONFIGURATION_RETRY_S
    )


def select_move_timeout(options: Element | None, preferred_s: int) -> str:
    """Return the `xs:duration` nearest to `preferred_s` within the `PTZTimeout` range in `options`.

    It is in whole seconds if the range allows, because some cameras fail on a fraction.
    """
    parse_duration = TypeAdapter(timedelta).validate_python
    try:
        min_s = parse_duration(get_text(options, ".//PTZTimeout/Min")).total_seconds()
        max_s = parse_duration(get_text(options, ".//PTZTimeout/Max")).total_seconds()
    except ValidationError:
        return f"PT{preferred_s}S"
    if max_s <= 0 or max_s < min_s:
        return f"PT{preferred_s}S"
    rounded_s = min(max(preferred_s, math.ceil(min_s)), math.floor(max_s))
    return f"PT{rounded_s}S" if rounded_s >= max(min_s, 1) else f"PT{max_s:.3f}S"
