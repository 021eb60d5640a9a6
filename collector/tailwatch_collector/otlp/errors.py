"""Why an export is refused, and the status that each transport gives for it.

Senders retry 503 and UNAVAILABLE, and drop their batch on any other of these.
"""

import logging
from dataclasses import dataclass

from grpc import StatusCode

from tailwatch.access import Denied
from tailwatch.errors import Unavailable, UserError

RETRY_AFTER_S = 1

log = logging.getLogger("tailwatch")


class Malformed(UserError):
    """The body cannot be decoded."""


class TooLarge(UserError):
    """The export can never fit, so a retry is of no use."""


class NoSuchPath(UserError):
    pass


class WrongMethod(UserError):
    pass


class UnsupportedMedia(UserError):
    pass


@dataclass(frozen=True)
class Refusal:
    http_status: int
    grpc_status: StatusCode
    message: str


STATUSES = {
    Malformed: (400, StatusCode.INVALID_ARGUMENT),
    NoSuchPath: (404, StatusCode.UNIMPLEMENTED),
    WrongMethod: (405, StatusCode.UNIMPLEMENTED),
    TooLarge: (413, StatusCode.RESOURCE_EXHAUSTED),
    UnsupportedMedia: (415, StatusCode.INVALID_ARGUMENT),
    Unavailable: (503, StatusCode.UNAVAILABLE),
}
REASONS = {
    400: "malformed",
    401: "unauthenticated",
    403: "forbidden",
    404: "wrong_path",
    405: "wrong_method",
    413: "too_large",
    415: "unsupported_media",
    500: "bug",
    503: "unavailable",
}


def refusal(error: Exception) -> Refusal:
    if isinstance(error, Denied):
        code = StatusCode.UNAUTHENTICATED if error.status == 401 else StatusCode.PERMISSION_DENIED
        return Refusal(error.status, code, str(error))
    for kind, statuses in STATUSES.items():
        if isinstance(error, kind):
            return Refusal(*statuses, str(error))
    log.error("An export could not be handled.", exc_info=error)
    return Refusal(500, StatusCode.INTERNAL, "A bug in tailwatch. Its log has the traceback.")
