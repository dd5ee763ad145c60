"""CURVE key pairs, stored as ZeroMQ certificates: NAME.key is public and NAME.key_secret is secret."""

import re
from collections.abc import Iterable
from pathlib import Path

import zmq
from zmq.auth import load_certificate

from activesearch.errors import InputError
from activesearch.files import write_private

_Z85_KEY_PATTERN = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


def create_key_pair(directory: Path, name: str, *, exist_ok: bool = False) -> tuple[Path, Path]:
    """Write a new key pair with mode 0600, and return the paths of the public and the secret file.

    No key is overwritten. An existing file raises `InputError`, unless `exist_ok` and both files exist.
    """
    if not re.fullmatch(r"\w[\w.@-]*", name):
        raise InputError(f"invalid key name {name!r}; use letters, digits, '.', '-' and '_'")
    public_file, secret_file = directory / f"{name}.key", directory / f"{name}.key_secret"
    if existing_files := [file for file in (public_file, secret_file) if file.exists()]:
        if exist_ok and len(existing_files) == 2:
            return public_file, secret_file
        raise InputError(f"{existing_files[0]} exists; choose another name, or delete it first")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    public_key, secret_key = (key.decode() for key in zmq.curve_keypair())
    certificate = f'metadata\n    version = "1"\ncurve\n    public-key = "{public_key}"\n'
    write_private(
        secret_file, f'# Secret: keep it on this host.\n{certificate}    secret-key = "{secret_key}"\n'
    )
    write_private(public_file, f"# Public: copy it to this host's peers.\n{certificate}")
    return public_file, secret_file


def read_key_pair(file: Path) -> tuple[bytes, bytes]:
    """Return the public and the secret key of a .key_secret file."""
    public_key, secret_key = _read_certificate(file)
    if secret_key is None:
        raise InputError(f"{file} contains only a public key; use the .key_secret file")
    if zmq.curve_public(secret_key) != public_key:
        raise InputError(f"{file} is corrupt: its public key does not match its secret key")
    return public_key, secret_key


def read_public_key(file: Path) -> bytes:
    """Return the public key of a .key or .key_secret file."""
    public_key, _ = _read_certificate(file)
    return public_key


def read_allowed_keys(paths: Iterable[Path]) -> frozenset[bytes]:
    """Return the public keys of `paths`. A directory stands for its *.key files."""
    files: list[Path] = []
    for path in paths:
        files += sorted(path.glob("*.key")) if path.is_dir() else [path]
    return frozenset(map(read_public_key, files))


def _read_certificate(file: Path) -> tuple[bytes, bytes | None]:
    try:
        public_key, secret_key = load_certificate(file)
    except OSError as error:
        raise InputError(f"cannot read the key {file}: {error.strerror or 'no such file'}") from None
    except ValueError, IndexError:
        public_key, secret_key = b"", None
    if not all(_Z85_KEY_PATTERN.fullmatch(key) for key in (public_key, secret_key) if key is not None):
        raise InputError(f"{file} is not a CURVE key; create one with `activesearch keys`")
    return public_key, secret_key
