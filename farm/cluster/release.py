"""Which farm this is. The version stays the same from one commit to the next, so the source counts too."""

import functools
import hashlib
from pathlib import Path

from farm.inputs.versions import installed_versions

_PACKAGE = Path(__file__).parent.parent


def release_on_disk() -> str:
    """The version and a digest of the source, such as `0.1.0+3fa9c1d07be2`."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("[a-z_]*.py")):
        source = path.read_bytes()
        digest.update(f"{path.relative_to(_PACKAGE)} {len(source)}\n".encode() + source)
    version = installed_versions().get("episode-farm", "source")
    return f"{version}+{digest.hexdigest()[:12]}"


@functools.cache
def release() -> str:
    """As it was when this process first asked, since an upgrade does not change the code that is running."""
    return release_on_disk()


def same_source(first: str, second: str) -> bool:
    """A copy that is run without being installed has no version, so only the digests are compared."""
    return first.rpartition("+")[2] == second.rpartition("+")[2]
