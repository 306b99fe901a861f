"""The client for OpenAI-compatible APIs, through the gateway or directly at a `base_url`."""

from __future__ import annotations

import ssl
from collections.abc import Sequence
from functools import cache

import msgspec
import openai

from maf import jsontext
from maf.agent import backoff
from maf.agent.gateway_client import GatewayClient, halt_for
from maf.contracts import Json, ModelReply, ModelRequest, ToolCall, Usage
from maf.errors import ModelError
from maf.settings import ModelSettings

_TIMEOUT_S = 600

# Loading the system's certificates is slow, so all clients share one context.
_tls = cache(ssl.create_default_context)


class _Function(msgspec.Struct):
    name: str
    arguments: Json = None


class _Call(msgspec.Struct):
    function: _Function
    id: str | None = None


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Omit the headers that come from OPENAI_* variables, which must not reach other hosts."""
        kind = "application/json"
        return {"Accept": kind, "Content-Type": kind, "User-Agent": self.user_agent}


class Providers:
    def __init__(self) -> None:
        self._clients: dict[tuple[str, bool], _Client] = {}

    async def complete(
        self, model: ModelSettings, gateway: GatewayClient, request: ModelRequest
    ) -> ModelReply:
        body = {**model.options, "model": model.name, "messages": request.messages}
        if request.tools:
            body["tools"] = request.tools
        raw = await self._post(model, gateway, "/chat/completions", body)
        try:
            completion = msgspec.convert(raw, _Completion)
            choice, used = completion.choices[0], completion.usage or _Usage()
        except (IndexError, msgspec.ValidationError):
            raise ModelError("The reply is not a chat completion.", retryable=True) from None
        calls = [
            ToolCall(
                call.id or f"call_{len(request.messages)}_{number}",
                call.function.name,
                jsontext.as_text(call.function.arguments or {}),
            )
            for number, call in enumerate(choice.message.tool_calls or ())
        ]
        read, written = used.prompt_tokens or 0, used.completion_tokens or 0
        usage = Usage(
            read, written, (read * model.price.input + written * model.price.output) / 1e6
        )
        text = choice.message.content or choice.message.refusal
        return ModelReply(text, calls, usage, choice.finish_reason == "length", raw)

    async def embed(self, model: ModelSettings, texts: Sequence[str]) -> list[list[float]]:
        body = {**model.options, "model": model.name, "input": texts}
        raw = await self._post(model, None, "/embeddings", body)
        try:
            return [list(map(float, item["embedding"])) for item in raw["data"]]
        except (KeyError, TypeError, ValueError):
            raise ModelError("The reply holds no embeddings.") from None

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def _post(
        self, model: ModelSettings, gateway: GatewayClient | None, path: str, body: Json
    ) -> Json:
        headers: dict[str, str | openai.Omit]
        # The gateway's token is sent only to the gateway, and a provider's key only to the
        # provider.
        if model.base_url or gateway is None:
            client = self._client(str(model.base_url), proxied=True)
            headers = {"Authorization": f"Bearer {model.api_key}" if model.api_key else openai.omit}
        else:
            client, headers = (
                self._client(f"{gateway.url}/v1", proxied=False),
                {**gateway.headers()},
            )
        try:
            return await client.post(path, body=body, cast_to=object, options={"headers": headers})
        except openai.APIStatusError as error:
            problem, asked = error.body, error.response.headers.get("Retry-After")
            retryable = error.status_code in (408, 409, 429) or error.status_code >= 500
            detail = str(problem.get("message") if isinstance(problem, dict) else problem)[:500]
            if (
                not model.base_url
                and isinstance(problem, dict)
                and str(error.code).startswith("ERR7")
            ):
                retryable = error.type == "retry"
                if error.type == "stop":
                    raise halt_for(
                        {"code": error.code, "detail": detail.partition(": ")[2]}
                    ) from None
            message = f"The model answered {error.status_code}: {detail}"
            raise ModelError(
                message, retryable=retryable, retry_after=backoff.parse_retry_after(asked)
            ) from None
        except (openai.APIError, ValueError) as error:
            raise ModelError(
                f"The model did not answer ({type(error).__name__}).", retryable=True
            ) from None

    def _client(self, url: str, *, proxied: bool) -> _Client:
        """Return a cached client. HTTP_PROXY applies to providers, but never to the gateway."""
        if (url, proxied) not in self._clients:
            http = openai.DefaultAsyncHttpxClient(
                verify=_tls(), follow_redirects=False, trust_env=proxied
            )
            self._clients[url, proxied] = _Client(
                base_url=url, api_key="unused", max_retries=0, timeout=_TIMEOUT_S, http_client=http
            )
        return self._clients[url, proxied]
