"""The faults that the virtual camera can simulate. Each is modelled on a report about a real camera."""

from collections.abc import Iterable

from activesearch.errors import InputError

QUIRKS = {
    "offset-axes": "pan and tilt have their own scales and offsets",
    "degree-space": "lists a space in degrees first, and reports its position in it",
    "odd-ranges": "generic pan runs from 0 to 360, and zoom from -1 to 1",
    "reversed-axes": "both axes run backwards, except in continuous moves",
    "hard-stop": "cannot pan through its seam",
    "nadir-flip": "tilts past the nadir, and flips the image",
    "linear-zoom": "zoom is linear in magnification, not in motor position",
    "digital-zoom": "the last quarter of the zoom range is digital",
    "zoom-limit": "the profile allows only part of the zoom range",
    "tight-limits": "stops short of the tilt that it advertises, and faults past its profile's limits",
    "fov-move-zooms": "offers moves in fractions of the view, which drive the zoom instead",
    "odd-relative-zoom": "a relative zoom goes to the end of the range",
    "no-absolute": "offers no absolute space, and AbsoluteMove faults",
    "absolute-ignored": "AbsoluteMove succeeds, and nothing moves",
    "relative-runs-on": "RelativeMove starts a continuous pan the wrong way",
    "stuck-moving": "MoveStatus is always MOVING",
    "no-move-status": "MoveStatus is absent, and moves start late",
    "nonsense-position": "the position is always 32768",
    "coarse-position": "the position has two decimals",
    "no-error-error": 'a healthy status carries the error "NO error"',
    "drops-reply": "executes a relative move, but closes the connection without a reply",
    "whole-timeouts": "continuous moves last 1 s by default, and a fractional timeout breaks the reply",
    "coasts": "ignores the speed of continuous moves, coasts after them, and is slow when zoomed in",
    "parks": "goes to a preset after 5 s idle",
    "operator": "another client takes control for 5 s in every 45 s",
    "digest-only": "accepts only HTTP Digest",
    "plain-token": "accepts only a plain-text token",
    "clock-skew": "its clock is 3 hours ahead, and token timestamps must match it",
    "local-time": "gives local time as UTC, and checks tokens against true UTC",
    "lockout": "locks the account for 30 minutes after 5 failed logins",
    "few-connections": "answers 401 to all but two connections",
    "wrong-address": "advertises an address that cannot be reached",
    "no-get-services": "GetServices faults",
    "password-in-url": "puts the password in its stream and snapshot URLs",
    "h265": "streams H.265 and omits the encoder from its profiles",
    "media2-only": "has Media2 and no Media1",
    "odd-profiles": "lists a profile without PTZ first, and its pixels are not square",
    "basic-snapshots": "snapshots require Basic authentication, not Digest",
    "slow-snapshots": "a snapshot takes 3 s",
    "stale-snapshots": "snapshots never change",
    "long-delay": "images are 2 s late, and keyframes are 5 s apart",
    "frozen-moves": "the image freezes during a move",
    "slow-focus": "focus takes 6 s after a long zoom in",
    "busy": 'answers every 6th move with the SOAP fault "Device busy"',
    "http-errors": "answers every 6th move with HTTP 500 or 404, alternately",
    "view-only": "the account may read, but may not move the camera",
    "basic-first": "accepts only HTTP authentication, and offers Basic before Digest",
    "sha256-digest": "accepts only HTTP Digest, and offers MD5 before SHA-256",
    "snapshot-port": "serves snapshots on a different port from ONVIF",
    "infinite-limits": "disables its pan limits with -INF and INF, and limits its tilt",
    "short-timeouts": "faults on a ContinuousMove whose timeout exceeds its advertised 2 s",
}


def parse_quirks(names: Iterable[str]) -> frozenset[str]:
    """Normalise the case and separators of `names`. Raise `InputError` if one is not in `QUIRKS`."""
    quirks = frozenset(name.strip().lower().replace("_", "-") for name in names)
    if unknown := sorted(quirks - QUIRKS.keys()):
        raise InputError(f"{unknown[0]!r} is not a quirk; use one of: {', '.join(QUIRKS)}")
    return quirks
