"""LangGraph, as `create_agent` builds it, with no checkpointer, so it stores nothing."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

from langchain.agents import create_agent  # type: ignore[import-not-found]
from langchain_core import language_models, messages, outputs  # type: ignore[import-not-found]
from langchain_openai import ChatOpenAI  # type: ignore[import-not-found]

from benchmarks.kernel import peer_tool, work

PACKAGES = ("langgraph", "langchain", "langchain-openai", "openai", "httpx2")


class _InProcess(language_models.BaseChatModel):  # type: ignore[misc]
    @property
    def _llm_type(self) -> str:
        return work.MODEL

    def bind_tools(self, *_: object, **__: object) -> Self:
        return self

    def _generate(self, said: list[Any], *_: object, **__: object) -> Any:
        asked = next(m.content for m in said if m.type == "human")
        reply = work.decide(asked, [m.content for m in said if m.type == "tool"])
        if isinstance(reply, str):
            message = messages.AIMessage(reply)
        else:
            call = {"id": reply.id, "name": work.TOOL, "args": reply.arguments}
            message = messages.AIMessage("", tool_calls=[call])
        return outputs.ChatResult(generations=[outputs.ChatGeneration(message=message)])

    async def _agenerate(self, said: list[Any], *_: object, **__: object) -> Any:
        """The inherited one would pay for a thread."""
        return self._generate(said)


@asynccontextmanager
async def start(setting: work.Setting) -> AsyncIterator[work.Ask]:
    over_http = ChatOpenAI(
        model=work.MODEL,
        base_url=f"{setting.url}/v1",
        api_key=setting.token,
        use_responses_api=False,
    )
    async with peer_tool.connect(setting) as tool:
        model = _InProcess() if setting.in_process else over_http
        graph = create_agent(model, [tool], system_prompt=work.PROMPT)

        async def ask(question: str) -> str:
            state = await graph.ainvoke({"messages": [{"role": "user", "content": question}]})
            return str(state["messages"][-1].text)

        yield ask
