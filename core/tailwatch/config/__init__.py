"""The one config model, checked at start-up. Nothing else reads settings."""

from tailwatch.config.collector import Collector
from tailwatch.config.loading import load_config
from tailwatch.config.model import Config
from tailwatch.config.security import Role, Token
from tailwatch.config.serve import Serve
from tailwatch.config.targets import Target
from tailwatch.config.webhooks import Webhook

__all__ = ["Collector", "Config", "Role", "Serve", "Target", "Token", "Webhook", "load_config"]
