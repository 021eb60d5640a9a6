"""The one config model, checked at start-up. Nothing else reads settings."""

from tailwatch.config.alerting import Target, Webhook
from tailwatch.config.collector import Collector
from tailwatch.config.loading import load_config
from tailwatch.config.model import Config
from tailwatch.config.security import Role, Token
from tailwatch.config.serve import Serve

__all__ = ["Collector", "Config", "Role", "Serve", "Target", "Token", "Webhook", "load_config"]
