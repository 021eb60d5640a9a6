"""Who may call: one rule for the collector, the API, the dashboard and the model server.

On loopback anyone on the machine may call, but a web page may not: a page of another origin
gives itself away by its Origin header, and one that rebinds its DNS name by its Host header.
On any other address, and wherever tokens are configured, the caller needs a token.
"""

import base64
import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from tailwatch.config import Role, Token
from tailwatch.errors import UserError
from tailwatch.network import is_loopback

LOCAL_USER = "local"

GRANTS = {
    Role.INGEST: {Role.INGEST},
    Role.VIEWER: {Role.VIEWER},
    Role.OPERATOR: {Role.VIEWER, Role.OPERATOR},
}


class Denied(UserError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        # Basic makes a browser ask for the token, which goes in the password field.
        self.headers = {"WWW-Authenticate": 'Basic realm="tailwatch"'} if status == 401 else {}


@dataclass(frozen=True)
class Gate:
    host: str
    tokens: Sequence[Token] = ()
    public_url: str | None = None

    def admit(self, headers: Mapping[str, str], role: Role) -> str:
        """Return the caller's name, or raise Denied. Header names are in lower case."""
        self.refuse_web_pages(headers)
        if is_loopback(self.host) and not self.tokens:
            return LOCAL_USER
        offered = secret_in(headers.get("authorization", ""))
        for token in self.tokens:
            if hmac.compare_digest(offered, token.secret.get_secret_value().encode()):
                if role not in GRANTS[token.role]:
                    raise Denied(403, f"This needs the role {role}; your token has {token.role}.")
                return token.name
        raise Denied(401, f"Send a token with the role {role}, as `Authorization: Bearer TOKEN`.")

    def refuse_web_pages(self, headers: Mapping[str, str]) -> None:
        host = headers.get("host", "")
        public = urlsplit(self.public_url or "")
        try:
            name = urlsplit(f"//{host}").hostname
            origin = urlsplit(headers["origin"]).netloc if "origin" in headers else None
        except ValueError:
            raise Denied(403, "The Host or Origin header is malformed.") from None
        if name and is_loopback(self.host) and not is_loopback(name) and name != public.hostname:
            raise Denied(403, "This host name is unknown here. Behind a proxy, set public_url.")
        if origin is not None and not (origin and origin in (host, public.netloc)):
            raise Denied(403, "A web page of another origin may not call tailwatch.")


def secret_in(authorization: str) -> bytes:
    """The token in an Authorization header: a Bearer token, or the password of Basic."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip().encode(errors="replace")
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
