"""What is not stored unless `collector.keep_sensitive` is set: model content and credentials.

Names are matched whole, since a rule such as `*token*` would also drop token counts.
"""

import re
from functools import lru_cache

# Each also covers the keys below it, such as `gen_ai.prompt.0.content`.
CONTENT = (
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.system_instructions",
    "gen_ai.prompt",
    "gen_ai.completion",
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.call.result",
    "gen_ai.tool.definitions",
    "gen_ai.retrieval.documents",
    "gen_ai.retrieval.query.text",
    "input.value",
    "output.value",
    "llm.input_messages",
    "llm.output_messages",
    "llm.prompts",
    "llm.prompt_template",
    "retrieval.documents",
    "generation",
    "parameters",
    "exception.message",  # Errors often quote their input.
    "exception.stacktrace",
)
CREDENTIALS = (
    "http.request.header",
    "http.response.header",
    "rpc.request.metadata",
    "rpc.response.metadata",
    "rpc.grpc.request.metadata",
    "rpc.grpc.response.metadata",
    "db.query.text",
    "db.query.parameter",
    "db.statement",
    "db.connection_string",
    "url.query",
    "enduser.id",
    "process.command_args",
    "process.command_line",
)
# These match under any prefix, such as `openai.api_key`.
ENDINGS = (
    "embedding.text",
    "authorization",
    "cookie",
    "password",
    "secret",
    "client_secret",
    "api_key",
    "apikey",
    "access_token",
    "refresh_token",
)
URL_KEYS = frozenset({"url.full", "url.original", "http.url", "http.target"})
CONTENT_EVENTS = (
    "gen_ai.user.message",
    "gen_ai.system.message",
    "gen_ai.assistant.message",
    "gen_ai.tool.message",
    "gen_ai.choice",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)

_PREFIXES = tuple(f"{key}." for key in CONTENT + CREDENTIALS)
_SUFFIXES = tuple(f".{key}" for key in ENDINGS)
_USERINFO = re.compile(r"^([A-Za-z][\w+.-]*://)[^/?#]*@")
_QUERY = re.compile(r"[?#].*", re.DOTALL)
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception)(?=: )")


def is_sensitive(key: str) -> bool:
    return _is_sensitive(key if len(key) <= 256 else f"{key[:128]}~{key[-128:]}")


@lru_cache(maxsize=4096)
def _is_sensitive(key: str) -> bool:
    key = key.lower()
    return f"{key}.".startswith(_PREFIXES) or f".{key}".endswith(_SUFFIXES)


def public_url(url: str) -> str:
    return _QUERY.sub("", _USERINFO.sub(r"\1", url))


def public_status(message: str) -> str:
    """SDKs describe an exception as `Type: message`. Keep only its type."""
    return found[0] if (found := _EXCEPTION.match(message)) else message
