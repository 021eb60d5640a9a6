"""A client of the `tailwatch up` on this machine, as an operator."""

import httpx

from tailwatch import Client
from tailwatch.config import Config, Role
from tailwatch.network import local_url
from tailwatch.tls import own_trust
from tailwatch_cli.tokens import with_tokens
from tailwatch_store.folder import Folder

TIMEOUT_S = 180  # An action may wait for a model to load.


def connect(config: Config) -> Client:
    if (folder := Folder(config.data)).tokens.exists():
        config = with_tokens(config, folder)
    secrets = (t.secret.get_secret_value() for t in config.token if t.role is Role.OPERATOR)
    http = httpx.Client(timeout=TIMEOUT_S, trust_env=False, verify=own_trust(config.tls))
    url = local_url(config.host, config.port, tls=config.tls is not None)
    return Client(url, next(secrets, None), http=http)
