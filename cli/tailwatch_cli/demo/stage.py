"""Sets the demo up: all of `tailwatch up`, and a model server that reports to it."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import httpx
from pydantic import SecretStr

from tailwatch import api
from tailwatch.client import Client
from tailwatch.config import Config, Role, Serve, Target
from tailwatch.errors import UserError
from tailwatch.network import listen, local_url
from tailwatch.policy import Policy, Routing
from tailwatch_cli import parts
from tailwatch_cli.demo.faults import steal_cpu
from tailwatch_cli.demo.model import NAME, DemoModel, train
from tailwatch_cli.supervisor import Supervisor, announce, stack

LOOPBACK = "127.0.0.1"
RATE_PER_S = 200


@dataclass(frozen=True)
class Stage:
    supervisor: Supervisor
    client: Client
    model: DemoModel
    infer_url: str
    dashboard_url: str

    def is_calm(self) -> bool:
        """The baseline is learned, and nothing is slow."""
        states = (each.state for each in self.client.services() if each.name == NAME)
        return api.ServiceState.HEALTHY in states

    def open_incident(self) -> api.Incident | None:
        return next((i for i in self.client.incidents("firing") if i.service == NAME), None)

    def routing(self) -> Routing:
        return self.client.server(NAME).policy.routing

    def fault(self) -> AbstractContextManager[None]:
        victim = self.client.server(NAME).replicas[-1]
        if victim.pid is None:
            raise UserError(f"{victim.instance} is not running. Start the demo again.")
        return steal_cpu(victim.pid)


def say(text: str) -> None:
    """On stderr, so that stdout holds only the address or the result."""
    print(text, file=sys.stderr, flush=True)


@contextmanager
def staged(config: Config, quiet: bool) -> Iterator[Stage]:
    with listen(LOOPBACK, 0, "--port") as listener:
        server_url = local_url(LOOPBACK, listener.getsockname()[1])
        others = [target for target in config.target if target.service != NAME]
        target = Target.model_validate({"service": NAME, "url": server_url})
        config = config.model_copy(update={"target": (*others, target)})
        with (
            TemporaryDirectory() as state_dir,  # The last run's fix must not be in place already.
            stack(config) as (config, supervisor),
            httpx.Client(trust_env=False, timeout=30) as http,
        ):
            model = train(config.data / "demo")
            say(
                f"Trained a digit classifier: {model.accuracy:.1%} right on images it has not seen."
            )
            serve = {
                "replicas": 2,
                "state_dir": state_dir,
                "otlp": local_url(config.host, config.otlp_http_port),
                "otlp_token": secret_for(config, Role.INGEST),
                "policy": Policy(routing=Routing.ROUND_ROBIN),
            }
            settings = Config(serve=Serve.model_validate(serve))
            supervisor.add("server", parts.server, settings, model.path, listener)
            announce(config, supervisor, sys.stderr if quiet else sys.stdout)

            dashboard_url, client = local_url(config.host, config.port), operator(config, http)
            supervisor.wait_until_ready(f"{server_url}/v2/health/ready")
            while not all(replica.ready for replica in client.server(NAME).replicas):
                supervisor.watch(0.1)
            infer_url = f"{server_url}/v2/models/{NAME}/infer"
            yield Stage(supervisor, client, model, infer_url, dashboard_url)


def operator(config: Config, http: httpx.Client) -> Client:
    secret = secret_for(config, Role.OPERATOR)
    url = local_url(config.host, config.port)
    return Client(url, secret.get_secret_value() if secret else None, http=http)


def secret_for(config: Config, role: Role) -> SecretStr | None:
    secret = next((token.secret for token in config.token if token.role is role), None)
    if config.token and secret is None:
        raise UserError(f"The demo needs a token with the role {role}. Add a [[token]] for it.")
    return secret
