"""`tailwatch webhook`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from tailwatch.errors import UserError
from tailwatch_cli.options import ConfigFile, Data, Host, Port
from tailwatch_cli.terminal import printable

if TYPE_CHECKING:
    from tailwatch import Client
    from tailwatch.config import Config


class Verb(StrEnum):
    LIST = "list"
    TEST = "test"
    LOG = "log"


def webhook(
    verb: Annotated[Verb, Argument(help="`test` sends a real page, which says that it is one.")],
    name: Annotated[str | None, Argument(help="Only the webhook of this name.")] = None,
    config: ConfigFile = None,
    data: Data = None,
    host: Host = None,
    port: Port = None,
) -> None:
    """List or test the webhooks of the `tailwatch up` on this machine, or show their log."""
    from tailwatch.config import load_config

    with _connect(load_config(config, data=data, host=host, port=port)) as client:
        if verb is Verb.TEST:
            tests = client.test_webhooks(name)
            _show([f"{each.receiver}: {each.error or 'delivered'}" for each in tests])
            if failed := sum(each.error is not None for each in tests):
                raise UserError(f"{failed} of {len(tests)} failed. Check their [[webhook]] tables.")
        else:
            _show(_webhooks(client, name) if verb is Verb.LIST else _log(client, name))


def _webhooks(client: "Client", name: str | None) -> list[str]:
    lines = []
    for each in client.webhooks():
        taken = each.delivered_at and f"last took a notice at {each.delivered_at:%F %T} UTC."
        state = f"failing. {each.error}" if each.error else taken or "has not been used yet."
        if name in (None, each.name):
            lines.append(f"{each.name} ({each.format}): {state} {each.pending} pending.")
    return lines


def _log(client: "Client", name: str | None) -> list[str]:
    return [
        f"{each.created_at:%F %T} UTC  {each.receiver}  "
        f"{f'incident {each.incident_id} ' if each.incident_id else ''}{each.notice}: "
        f"{each.status}, tries: {each.attempts}. {each.error or ''}".rstrip()
        for each in reversed(client.deliveries())
        if name in (None, each.receiver)
    ]


def _show(lines: list[str]) -> None:
    print("\n".join(map(printable, lines)) or "There is none.")


def _connect(config: "Config") -> "Client":
    import httpx

    from tailwatch import Client
    from tailwatch.config import Role
    from tailwatch.network import local_url
    from tailwatch.tls import own_trust
    from tailwatch_cli.tokens import with_tokens
    from tailwatch_store.folder import Folder

    if (folder := Folder(config.data)).tokens.exists():
        config = with_tokens(config, folder)
    secrets = (t.secret.get_secret_value() for t in config.token if t.role is Role.OPERATOR)
    http = httpx.Client(timeout=60, trust_env=False, verify=own_trust(config.tls))
    url = local_url(config.host, config.port, tls=config.tls is not None)
    return Client(url, next(secrets, None), http=http)
