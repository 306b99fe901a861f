"""One turn through each API's own SDK, on its default settings."""

import json
from dataclasses import dataclass

import anthropic
import openai

from tests.support import mock_providers
from tests.support.mock_model import completion

SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}


@dataclass
class Turn:
    final: object
    text: str
    calls: list
    streamed: str = ""


class Chat:
    path, model, errors = "/v1/chat/completions", "gpt", openai

    @staticmethod
    def reply(seen, text=None, calls=(), **_):
        return completion(seen, text, calls)

    @staticmethod
    def client(url, key, **options):
        return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, **options)

    async def ask(self, client, text, stream, tool="note", **more):
        offer = {"type": "function", "function": {"name": tool, "parameters": SCHEMA}}
        offer["function"]["strict"] = True
        request = {"model": self.model, "messages": [{"role": "user", "content": text}]}
        request |= {"tools": [offer]} | more
        streamed = ""
        if stream:
            async with client.chat.completions.stream(**request) as events:
                streamed = "".join([e.delta async for e in events if e.type == "content.delta"])
                final = await events.get_final_completion()
        else:
            final = await client.chat.completions.create(**request)
        said = final.choices[0].message
        calls = [(c.function.name, json.loads(c.function.arguments)) for c in said.tool_calls or ()]
        return Turn(final, said.content, calls, streamed)


class Responses(Chat):
    path, reply = "/v1/responses", staticmethod(mock_providers.response)

    async def ask(self, client, text, stream, tool="note", **more):
        offer = {"type": "function", "name": tool, "parameters": SCHEMA}
        request, streamed = {"model": self.model, "input": text, "tools": [offer]} | more, ""
        if stream:
            async with client.responses.stream(**request) as events:
                kind = "response.output_text.delta"
                streamed = "".join([e.delta async for e in events if e.type == kind])
                final = await events.get_final_response()
        else:
            final = await client.responses.create(**request)
        items = [item for item in final.output if item.type == "function_call"]
        calls = [(item.name, json.loads(item.arguments)) for item in items]
        return Turn(final, final.output_text, calls, streamed)


class Messages:
    path, model, errors = "/v1/messages", "claude", anthropic
    reply = staticmethod(mock_providers.message)

    @staticmethod
    def client(url, key, **options):
        """The mock provider's address has no prefix."""
        prefix = "" if "localhost" in url else "/anthropic"
        return anthropic.AsyncAnthropic(base_url=url + prefix, api_key=key, **options)

    async def ask(self, client, text, stream, tool="note", **more):
        request = {"model": self.model, "max_tokens": 100}
        request["messages"] = [{"role": "user", "content": text}]
        request |= {"tools": [{"name": tool, "input_schema": SCHEMA}]} | more
        streamed = ""
        if stream:
            async with client.messages.stream(**request) as events:
                streamed = "".join([piece async for piece in events.text_stream])
                final = await events.get_final_message()
        else:
            final = await client.messages.create(**request)
        said = "".join(block.text for block in final.content if block.type == "text")
        calls = [(block.name, block.input) for block in final.content if block.type == "tool_use"]
        return Turn(final, said, calls, streamed)


SDKS = {"chat": Chat(), "responses": Responses(), "messages": Messages()}
