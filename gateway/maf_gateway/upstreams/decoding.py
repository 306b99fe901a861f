"""Turns what a tool sent back into JSON that is free of the gateway's credentials."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from maf_gateway import jsondata
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, Mishap
from maf_gateway.upstreams.echoes import EchoFilter


class Decoder:
    def __init__(self) -> None:
        self._echoes: WeakKeyDictionary[Policy, EchoFilter] = WeakKeyDictionary()

    def prepare(self, policy: Policy) -> None:
        credentials = (c for tool in policy.tools.values() for c in tool.credentials)
        self._echoes[policy] = EchoFilter(credentials)

    def decode(
        self, policy: Policy, tool: Tool, status: int, data: bytes, charset: str, *, is_json: bool
    ) -> Answer:
        if not data:
            return Answer(status)
        try:
            text = data.decode(charset).removeprefix("\ufeff")
            if not is_json and "\0" in text:
                return Answer(status, mishap=Mishap.UNREADABLE)
            value = jsondata.parse(text.encode(), policy.limits.max_depth) if is_json else text
            return self.clean(policy, tool, status, value)
        except jsondata.TooDeep:
            return Answer(status, mishap=Mishap.TOO_DEEP)
        except (LookupError, ValueError):
            return Answer(status, mishap=Mishap.UNREADABLE)

    def clean(self, policy: Policy, tool: Tool, status: int, value: Json) -> Answer:
        value, body = self._echoes[policy].clean(value, tool.credentials)
        return Answer(status, body, value=value)
