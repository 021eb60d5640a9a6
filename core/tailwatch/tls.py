"""TLS for the ports of `tailwatch up`, and for its calls to itself."""

import re
import ssl
from contextlib import suppress
from typing import Any

from tailwatch.config.security import Tls
from tailwatch.errors import UserError

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME.


def uvicorn_options(tls: Tls | None) -> dict[str, Any]:
    return {"ssl_certfile": tls.cert, "ssl_keyfile": tls.key} if tls else {}


def own_trust(tls: Tls | None) -> ssl.SSLContext:
    """Trusts our own certificate and no other, whatever name it is for and whoever signed it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | _NO_CHECK_TIME
    if tls:
        context.load_verify_locations(cadata=_CERTIFICATE.findall(tls.cert.read_text("latin-1"))[0])
    return context


def certified_names(tls: Tls) -> list[str]:
    """The host names and addresses in the certificate. A handshake with it shows that it works."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        server.load_cert_chain(tls.cert, tls.key, password="")
        caller = own_trust(tls).wrap_bio(down, up)
        for end in (caller, server.wrap_bio(up, down, server_side=True)) * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except OSError as error:
        raise UserError(
            f"Cannot use {tls.cert} and {tls.key} for TLS: {error.strerror}. Set tls.cert to a "
            "server certificate in PEM, and tls.key to its private key, without a passphrase."
        ) from None
    names: Any = (caller.getpeercert() or {}).get("subjectAltName", ())
    return [name for kind, name in names if kind in ("DNS", "IP Address") and "*" not in name]
