"""What is not stored unless `collector.keep_sensitive` is set: model content and credentials.

Names are matched by whole words, since a rule such as `*token*` would also drop token counts.
"""

import re
from functools import lru_cache

# In lower case. Each also covers the keys below it, such as `gen_ai.prompt.0.content`.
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
    "llm.choices",
    "llm.function_call",
    "llm.tools",
    "retrieval.documents",
    "reranker.query",
    "reranker.input_documents",
    "reranker.output_documents",
    "tool.parameters",
    "tool_call.function.arguments",
    "traceloop.entity.input",
    "traceloop.entity.output",
    "traceloop.prompt.template",
    "traceloop.prompt.template_variables",
    "ai.prompt",
    "ai.response.text",
    "ai.response.object",
    "ai.response.reasoning",
    "ai.response.toolcalls",
    "ai.result",
    "ai.toolcall.args",
    "ai.toolcall.result",
    "ai.value",
    "ai.values",
    "ai.documents",
    "ai.embedding",
    "ai.embeddings",
    "langfuse.observation.input",
    "langfuse.observation.output",
    "langfuse.observation.status_message",
    "langfuse.trace.input",
    "langfuse.trace.output",
    "mlflow.spaninputs",
    "mlflow.spanoutputs",
    "mlflow.traceinputs",
    "mlflow.traceoutputs",
    "mlflow.chat.messages",
    "mlflow.chat.tools",
    "http.request.body",
    "http.response.body",
    "generation",
    "parameters",
    "exception.message",  # Errors often quote their input.
    "exception.stacktrace",
    "error.message",
    "error.msg",
    "error.stack",
    "error.stack_trace",
    "otel.status_description",
)
SIZES = ("http.request.body.size", "http.response.body.size")  # Below those, yet no content.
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
    "url.fragment",
    "enduser.id",
    "process.command_args",
    "process.command_line",
)
# These are sought in a key's words, however it parts them: `x-api-key`, `dbPassword`, `HF_TOKEN`.
SECRET_WORDS = re.compile(
    r"(?:password|passwd|passphrase|secret|credential|authorization|cookie)s?\b"
    r"|(?:api|access|secret|private|license|subscription|signing|encryption|master|account|auth)"
    r" ?keys?\b"
    r"|\b(?:pwd|jwt|bearer|dsn|auth|connection string|embedding text)$"
)
TOKEN = re.compile(r"token(?: value)?$|(?:access|refresh|auth|api) ?tokens?\b")
# A model's token, as in `time_to_first_token`.
MODEL_TOKEN = re.compile(
    r"\b(?:per|first|last|inter|input|output|prompt|completion|total|max|num|eos|bos|pad) ?token$"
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
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_USERINFO = re.compile(r"(?<=://)[^/?#\s]*@")
_QUERY = re.compile(r"[?#].*", re.DOTALL)
# Not the `?` of a route's pattern, as in `/(?P<id>\d+)/?$` or `/:id?`, nor that of SQL.
_QUERY_IN_TEXT = re.compile(r"(?<![(\s])(?:\?[\w%&]|#[\w%.-]+=).*", re.DOTALL)
# A type's name, or one plain word that is too short to be a key.
_IDENTIFIER = re.compile(
    r"[A-Za-z_][\w.]{0,120}(?:(?=: )|(?<=Error)\b|(?<=Exception)\b)|[A-Za-z_]{1,24}(?=[\s:(]|$)",
    re.ASCII,
)


def is_sensitive(key: str) -> bool:
    return _is_sensitive(key if len(key) <= 256 else f"{key[:128]}~{key[-128:]}")


@lru_cache(maxsize=4096)
def _is_sensitive(key: str) -> bool:
    lower = key.lower()
    if f"{lower}.".startswith(_PREFIXES):
        return lower not in SIZES
    words = " ".join(_WORDS.findall(key)).lower()
    return bool(
        SECRET_WORDS.search(words) or (TOKEN.search(words) and not MODEL_TOKEN.search(words))
    )


def public_url(url: str) -> str:
    return _QUERY.sub("", _USERINFO.sub("", url))


def public_name(text: str) -> str:
    """Text that may hold a URL, less the user and everything from the query on."""
    return _QUERY_IN_TEXT.sub("", _USERINFO.sub("", text))


def public_value(key: str, text: str) -> str:
    if key in URL_KEYS:
        return public_url(text)
    if ("?" in text or "@" in text) and ("://" in text or text.startswith("/")):
        return public_name(text)
    return text


def public_status(message: str) -> str:
    """SDKs describe an exception as `Type: message`, and others freely. Keep only the type."""
    return found[0] if (found := _IDENTIFIER.match(message)) else ""
