"""Text from anyone, made safe to print."""


def printable(text: str) -> str:
    """Control characters, and those that reorder a line, become their escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
