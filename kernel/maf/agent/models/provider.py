"""The client for OpenAI-compatible APIs, through the gateway or directly at a `base_url`."""

from __future__ import annotations

import ssl
from collections.abc import Callable, Sequence
from functools import cache, partial

import openai

from maf.agent import backoff
from maf.agent.gateway_client import GatewayClient, halt_for
from maf.agent.models import chat_format
from maf.contracts import Json, ModelReply, ModelRequest
from maf.errors import ModelError
from maf.settings import ModelSettings

_TIMEOUT_S = 600

# Loading the system's certificates is slow, so all clients share one context.
_tls = cache(ssl.create_default_context)


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Omit the headers that come from OPENAI_* variables, which must not reach other hosts."""
        kind = "application/json"
        return {"Accept": kind, "Content-Type": kind, "User-Agent": self.user_agent}


class _BadRequest(ModelError):
    pass


class Providers:
    def __init__(self) -> None:
        self._clients: dict[tuple[str, bool], _Client] = {}
        self._unstructured: set[object] = set()

    async def complete(
        self, model: ModelSettings, gateway: GatewayClient, request: ModelRequest
    ) -> ModelReply:
        messages = [chat_format.for_provider(message, model) for message in request.messages]
        body = {**model.options, "model": model.name, "messages": messages}
        if request.tools:
            body["tools"] = request.tools
        if request.on_text:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        post = partial(self._post, model, gateway, "/chat/completions", on_text=request.on_text)
        kind = (model.base_url, model.name, bool(request.tools), id(request.output_schema))
        if (is_wanted := model.structured_output) is None:
            # Beside tools, llama.cpp forces every reply into the schema, so it can call none.
            is_wanted = request.is_answering or not request.tools
        is_wanted = is_wanted and kind not in self._unstructured
        if is_wanted and (wanted := chat_format.response_format(request.output_schema)):
            try:
                raw = await post({"response_format": wanted} | body)
            except _BadRequest:
                # No API says whether it has structured output. The prompt has the schema too.
                raw = await post(body)
                self._unstructured.add(kind)
        else:
            raw = await post(body)
        return chat_format.reply_of(raw, model, len(messages))

    async def embed(
        self, model: ModelSettings, gateway: GatewayClient | None, texts: Sequence[str]
    ) -> list[list[float]]:
        body = {**model.options, "model": model.name, "input": texts}
        raw = await self._post(model, gateway, "/embeddings", body)
        try:
            return [list(map(float, item["embedding"])) for item in raw["data"]]
        except (KeyError, TypeError, ValueError):
            raise ModelError("The reply holds no embeddings.") from None

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def _post(
        self,
        model: ModelSettings,
        gateway: GatewayClient | None,
        path: str,
        body: Json,
        on_text: Callable[[str], None] | None = None,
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
            options: openai.RequestOptions = {"headers": headers}
            if on_text is None:
                return await client.post(path, body=body, cast_to=object, options=options)
            chunks, kind = chat_format.Chunks(), openai.AsyncStream[object]
            async with await client.post(
                path, body=body, cast_to=object, options=options, stream=True, stream_cls=kind
            ) as stream:
                async for chunk in stream:
                    on_text(chunks.add(chunk))
            return chunks.whole()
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
            raise (_BadRequest if error.status_code in (400, 422) else ModelError)(
                message, retryable=retryable, retry_after=backoff.parse_retry_after(asked)
            ) from None
        except (openai.APIError, AttributeError, TypeError, ValueError) as error:
            # The gateway may end a stream that it has begun, as for a kill switch.
            if not model.base_url and getattr(error, "type", None) == "stop":
                raise halt_for({"code": getattr(error, "code", ""), "detail": str(error)}) from None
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
