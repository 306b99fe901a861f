"""The autonomy breaker, where some of an agent's calls cannot be judged."""

from __future__ import annotations

from maf_gateway.autonomy import health
from maf_gateway.autonomy.breaker import AutonomyBreaker, mark_for
from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Refusal
from maf_gateway.policy.model import AUTONOMOUS
from maf_gateway.policy.tooling.simulation.stores import Doubts

_UNKNOWN = b"?"


class UnsureBreaker(AutonomyBreaker):
    def __init__(self, env: Environment, doubts: Doubts) -> None:
        super().__init__(env.stores, env.kill_switches, env.metrics)
        self._doubts = doubts
        self._history: dict[str, bytes] = {}
        self._unsure: set[str] = set()

    def restore(self, agent: str) -> None:
        self._history.pop(agent, None)
        self._unsure.discard(agent)

    def begin(self, call: Call, agent: str) -> None:
        """Doubts the call, if its agent may have been demoted and that would change it."""
        if agent in self._unsure:
            tool, cause = call.policy.tools.get(call.name), "whether its agent is demoted"
            conditions = [(rule.spec.condition.level, rule.when) for rule in call.policy.rules]
            by_rule = any(
                level or (when and "agent" in when.variables) for level, when in conditions
            )
            if by_rule or call.policy.checks or (tool and tool.effect == "mutating"):
                self._doubts.add(cause, "allow", "hold", "deny")

    async def note(self, call: Call, refusal: Refusal | None) -> None:
        if call.record.level == AUTONOMOUS:
            name, spec = call.agent.name, call.agent.spec.autonomy
            mark = _UNKNOWN if self._doubts else mark_for(call, refusal) or b""
            marks = (self._history.get(name, b"") + mark)[-2 * health.marks_needed(spec) :]
            self._history[name] = marks
            guesses = (health.REFUSED, health.TOOL_ERROR, b"") if _UNKNOWN in marks else ()
            if any(health.reason_to_demote(spec, marks.replace(_UNKNOWN, m)) for m in guesses):
                self._unsure.add(name)
        await super().note(call, refusal)
