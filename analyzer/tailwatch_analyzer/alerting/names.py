"""Matches the names in routes and silences."""

from fnmatch import fnmatchcase


def matches(wanted: str, name: str) -> bool:
    """`*` stands for any text, and every other character for itself."""
    return fnmatchcase(name, wanted.replace("[", "[[]").replace("?", "[?]"))


def matches_service(wanted: str, service: str) -> bool:
    """A name without a namespace holds in each of them."""
    return matches(wanted, service) or matches(wanted, service.split("/", 1)[-1])
