"""What reaches a provider, and what becomes of its replies."""

import pytest

from maf import Agent, ConfigError
from maf.testing import replay
from tests.support.mock_model import completion

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize("api_key", [None, "own-key"])
async def test_a_base_url_gets_its_own_key_and_nothing_from_the_environment(
    gateway, tool, provider, monkeypatch, api_key
):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: ambient\nAuthorization: ambient")
    provider("Hi.")
    tool.answers["/v1/embeddings"] = {"data": [{"embedding": [1, 0]}]}
    model = {"name": "own", "base_url": f"{tool.url}/v1/", "api_key": api_key}
    agent = Agent("bot", model, memory={"embeddings": model})
    for message in ("I like tea.", "Go"):
        await agent.run(message, user="ana")
    assert {(seen.path, seen.headers.get("Authorization")) for seen in tool.seen} == {
        (path, api_key and "Bearer own-key") for path in ("/v1/embeddings", CHAT)
    }
    assert "ambient" not in str([seen.headers for seen in tool.seen])


async def test_the_gateways_token_goes_to_no_proxy(gateway, tool, provider, monkeypatch):
    provider("Hi.")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", tool.url)
    assert (await Agent("bot", "gpt-4o").run("Go")).summary == "Hi."
    assert [(s.target, s.headers.get("Authorization")) for s in tool.seen] == [(CHAT, None)]


async def test_options_reach_the_provider(gateway, tool, provider):
    provider("Hi.")
    await Agent("bot", {"name": "gpt-4o", "seed": 0, "extra_body": {"stop": ["."]}}).run("Go")
    sent = tool.seen[0].json
    assert (sent["seed"], sent["stop"], "temperature" in sent) == (0, ["."], False)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        *(({key: "planted"}, f"{key}: no such key") for key in ("baseUrl", "api_base", "apikey")),
        ({"temprature": 0}, "choose from .*temperature"),
        ({"api_key": "planted"}, "api_key needs a base_url"),
        ({"api_key": "planted\nkey", "base_url": "http://localhost"}, "api_key: "),
        *(({"base_url": url}, "base_url: .*http://") for url in ("", "planted:80/v1", "http://")),
        ({"extra_body": {"stream": True}}, "cannot hold 'stream'"),
        ({"provider": "scripted", "replies": ["Hi"]}, "name: no such key"),
    ],
)
@pytest.mark.parametrize("place", ["model", "fallback"])
def test_a_wrong_key_is_refused_and_no_value_is_quoted(keys, words, place):
    wrong = {"name": "gpt-4o"} | keys
    model, spare = (wrong, None) if place == "model" else ("gpt-4o", wrong)
    with pytest.raises(ConfigError, match=words) as refusal:
        Agent("bot", model, on_failure={"fallback": spare})
    assert "planted" not in str(refusal.value)


@pytest.mark.parametrize(
    "reply", [{"text": "There were"}, {"calls": [("note", '{"n":')]}, {"calls": [("note", "")]}]
)
async def test_a_reply_that_was_cut_fails_as_such_and_runs_nothing(gateway, tool, reply):
    def answer(seen):
        (said := completion(seen, **reply))["choices"][0]["finish_reason"] = "length"
        return said

    tool.answers[CHAT] = answer
    result = await (agent := Agent("bot", {"name": "gpt-4o", "max_tokens": 2})).run("Go")
    assert (result.error.code, "max_tokens" in result.summary) == ("MAX_TOKENS", True)
    assert [seen.path for seen in tool.seen] == [CHAT]
    assert await replay(agent, result.trace_id) is None


@pytest.mark.parametrize(("reply", "words"), [("", "was empty"), ("Many", "did not fit")])
async def test_rounds_spent_on_unusable_answers_name_the_cause(gateway, provider, reply, words):
    provider(reply, reply)
    result = await Agent("bot", "gpt-4o", output={"type": "object"}, max_iterations=2).run("Go")
    assert (result.error.code, words in result.summary) == ("MAX_ITERATIONS", True)
