"""Errors that users can cure. Anything else is a bug and keeps its traceback."""


class UserError(Exception):
    """Its message is one line that names the cause and the cure."""


class NotFound(UserError):
    """The thing asked for does not exist."""


class Conflict(UserError):
    """The thing has changed since the caller last read it."""


class Unavailable(UserError):
    """Something that tailwatch depends on does not answer. A retry may succeed."""
