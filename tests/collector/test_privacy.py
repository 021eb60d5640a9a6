"""What must not be stored under default settings, and what must."""

import json

import pytest

from tests.collector.test_rows import stored
from tests.support import otlp

DROPPED = """
    x-api-key api-key OPENAI_API_KEY openai.apiKey db_password PGPASSWORD hf_token token authToken
    aws.secret_access_key aws_session_token proxy-authorization Set-Cookie tls.private_key
    traceloop.entity.input traceloop.entity.output ai.prompt ai.prompt.messages ai.response.text
    ai.toolCall.args langfuse.observation.input langfuse.observation.output mlflow.spanInputs
    mlflow.spanOutputs reranker.query reranker.input_documents.0.document.content
    reranker.output_documents.0.document.content llm.choices.0.completion.text llm.function_call
    http.request.body http.response.body error.message error.stack
"""
KEPT = """
    gen_ai.usage.input_tokens llm.token_count.prompt ai.usage.promptTokens gen_ai.token.type
    gen_ai.latency.time_to_first_token time_per_token time_per_output_token max_tokens tokenizer
    http.request.body.size error.type cache.key author secretary reranker.top_k
"""


def test_keys():
    sent = dict.fromkeys((DROPPED + KEPT).split(), "x")
    assert list(json.loads(stored(otlp.span(attributes=sent))["attributes"])) == KEPT.split()


STATUSES = {
    "ReadTimeout: https://u:PASSWORD@h/x?key=K": "ReadTimeout",
    "openai.BadRequest: prompt 'my secret' too long": "openai.BadRequest",
    "Error code: 401 - Incorrect API key provided: sk-1": "Error",
    "ValueError('my secret')": "ValueError",
    "DEADLINE_EXCEEDED": "DEADLINE_EXCEEDED",
    "https://u:PASSWORD@h/x": "https",
    "sk-abc is no key": "",
    "hf_" + "aB" * 17 + " is no key": "",
    "'my secret' is too long": "",
}


@pytest.mark.parametrize(("sent", "kept"), STATUSES.items())
def test_a_status_keeps_only_its_leading_identifier(sent, kept):
    assert stored(otlp.span(status={"code": 2, "message": sent}))["status_message"] == kept


NAMES = {
    "POST /v1/chat?api_key=K&q=my secret": "POST /v1/chat",
    "GET https://u:PASSWORD@h/x#access_token=K": "GET https://h/x",
    "/v1/chat?K": "/v1/chat",
    "redis://:PASSWORD@cache:6379/0": "redis://cache:6379/0",
    **{same: same for same in ("/users/(?P<id>[0-9]+)/?$", "/a/:b?/c", "id = ?", "Model#run")},
}


@pytest.mark.parametrize(("sent", "kept"), NAMES.items())
def test_a_url_loses_its_user_and_query_wherever_it_stands(sent, kept):
    span = otlp.span(sent, attributes={"http.route": sent}, events=[{"name": sent}])
    row = stored(span)
    assert row["name"] == json.loads(row["events"])[0]["name"] == kept
    assert "PASSWORD" not in row["attributes"]
    if sent.startswith("/"):
        assert json.loads(row["attributes"]) == {"http.route": kept}
    assert stored(span, keep_sensitive=True)["name"] == sent
