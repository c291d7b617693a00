"""Which farm this is. The version stays the same from one commit to the next, so the source counts too."""

from farm.inputs.versions import installed_versions


def release() -> str:
    """The version and a digest of the source when this process first asked, as in `0.1.0+3fa9c1d07be2`."""
    from farm.cache import source_digest

    return f"{installed_versions().get('episode-farm', 'source')}+{source_digest()[:12]}"


def source_has_changed() -> bool:
    """An upgrade does not change the code that is running, but it does change that of new workers."""
    from farm.cache import source_digest

    return source_digest() != source_digest.__wrapped__()


def same_source(first: str, second: str) -> bool:
    """A copy that is run without being installed has no version, so only the digests are compared."""
    return first.rpartition("+")[2] == second.rpartition("+")[2]
