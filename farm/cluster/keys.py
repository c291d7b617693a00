"""The farm's secret: the file that holds it, the keys that come from it, and the ticket that carries it."""

import hashlib
import os
import re
from pathlib import Path

import msgspec

from farm.cluster.options import Address, Share
from farm.errors import BadInput
from farm.inputs.text import read_text

_LINE = re.compile(r"farm-key-1:([0-9a-f]{64})")


def new_secret() -> bytes:
    return os.urandom(32)


def derive(secret: bytes, purpose: str) -> bytes:
    return hashlib.blake2b(purpose.encode(), key=secret, digest_size=32).digest()


def fingerprint(secret: bytes) -> str:
    """Safe to show, so that people can tell whether two machines have the same key."""
    return derive(secret, "fingerprint").hex()[:8]


def default_key_file() -> Path:
    from farm.files import config_folder

    return config_folder() / "farm.key"


def write_key(path: Path) -> bytes:
    secret = new_secret()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(path):
            write_private(path, f"farm-key-1:{secret.hex()}\n".encode())
            return secret
    except OSError as error:
        raise BadInput(f"Cannot write a key to {path}: {error.strerror}. Choose another place.") from error
    raise BadInput(f"{path} exists, and hosts may depend on it. Delete it first, or choose another name.")


def write_private(path: Path, data: bytes) -> None:
    """Makes a new file that nobody else could read at any moment."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
    except OSError:
        path.unlink()
        raise


def read_key(path: Path) -> bytes:
    found = _LINE.fullmatch(read_text(path).strip())
    if not found:
        raise BadInput(f"{path} is not a farm key. Copy the collector's key again, or run: farm key FILE")
    mode = path.stat().st_mode & 0o777
    if mode & 0o077:
        raise BadInput(f"Other users can get at the key {path} (mode {mode:o}). Run: chmod 600 {path}")
    return bytes.fromhex(found[1])


def collector_key(given: Path | None) -> tuple[Path, bytes]:
    path = given or default_key_file()
    if not given and not path.exists():
        try:
            return path, write_key(path)
        except BadInput:
            if not path.exists():
                raise
    return path, read_key(path)


def worker_key(given: Path | None) -> bytes:
    path = given or default_key_file()
    if not os.path.lexists(path):
        raise BadInput(
            f"There is no key at {path}. Copy the collector's key with scp -p (it prints the command when "
            "it listens), and name the copy with --key-file."
        )
    return read_key(path)


class Endpoints(msgspec.Struct, frozen=True):
    """A route whose lane is agreed beforehand, as it is through Unix sockets or forwarded ports."""

    control_at: str
    results_at: str
    lane_at: str = ""

    @classmethod
    def of(cls, head: Address) -> "Endpoints":
        return cls(f"tcp://{head}", f"tcp://{Address(head.host, head.port + 1)}")

    def control(self) -> str:
        return self.control_at

    def results(self) -> str:
        return self.results_at

    def lane(self, port: int) -> str:
        return self.lane_at or f"{self.control_at.rpartition(':')[0]}:{port}"

    def is_open(self) -> bool:
        return True


class Ticket(msgspec.Struct, frozen=True):
    """What a launcher hands to the supervisor that it starts. It holds the secret, so is no argument."""

    launch: str
    secret: bytes
    route: Endpoints
    share: Share
    patience: float = 0.0
    """How long to keep trying to join, and then to join again."""
    is_job: bool = False
    """Its output goes to a log of its own, and it ends at once if it lacks the GPU that it was queued for."""
    preload: list[str] | None = None
    search_path: list[str] | None = None
    """These two are for the collector's own machine, where workers start before it has joined."""
    other_routes: list[Endpoints] = []
    """To the same collector, in case it does not answer on the first."""
    cores: int | None = None
    """If it was granted fewer than it can see."""

    def line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"
