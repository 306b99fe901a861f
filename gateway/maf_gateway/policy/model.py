"""The compiled policy. Nothing in it changes; a reload makes a new one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from maf_gateway.policy.compile.calls import PlannedCall, Skill
from maf_gateway.policy.compile.credentials import Credential, secrets_among
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.expressions import Expression
from maf_gateway.policy.compile.issuers import Issuer
from maf_gateway.policy.compile.link_targets import LinkTargets
from maf_gateway.policy.compile.names import Names
from maf_gateway.policy.compile.outbound import OutboundProxy
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.compile.remotes import MODEL_PREFIX, McpKind, McpTool
from maf_gateway.policy.compile.reply_headers import HeaderNames
from maf_gateway.policy.compile.restore import Restore, Source
from maf_gateway.policy.compile.routes import Routes
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.compile.text_types import Field
from maf_gateway.policy.compile.trust import REQUEST, TrustedArgument, TrustedField
from maf_gateway.policy.compile.upstream_paths import UpstreamPaths
from maf_gateway.policy.compile.uri_templates import Resources
from maf_gateway.policy.compile.webhooks import Webhook
from maf_gateway.policy.diagnostics import Diagnostic
from maf_gateway.policy.schema.coercion import selector
from maf_gateway.policy.schema.spec import (
    AgentSpec,
    ApprovalsSpec,
    AuditSpec,
    CheckSpec,
    Effect,
    LimitsSpec,
    McpSpec,
    ModelSpec,
    PiiSpec,
    RuleSpec,
    Stage,
    TaskSpec,
    ToolSpec,
)
from maf_pii import Fields, Scanner

CLEARED_FOR_PII = 3
AUTONOMOUS = 5


class InClient:
    """The caller runs the tool, once the gateway has admitted the call."""

    credentials = ()


Runner = Endpoint | Program | Skill | McpTool | InClient


@dataclass(frozen=True, eq=False, slots=True)
class Tool:
    name: str
    spec: ToolSpec
    definition: str
    """Changes whenever the tool does, which voids its approvals."""
    effect: Effect
    external: bool
    idempotent: bool
    timeout_s: float
    longest_s: float
    """No gateway is still working on a call this long after it was admitted."""
    max_result_bytes: int
    runs: Runner
    credentials: tuple[Credential, ...]
    snapshot: PlannedCall | None
    rollback: PlannedCall | None
    input_schema: Schema | None
    fields: Field
    offered_schema: Schema | None
    """The input schema that callers are shown, without the arguments that `fill` gives."""
    fill: Mapping[str, Expression]
    separators: Mapping[str, str]
    """The arguments that are sent as one text, each with what joins its items."""
    output_schema: Schema | None
    impact: Expression | None
    is_prerequisite: bool
    pii: str
    pii_types: frozenset[str] | None
    """The types to look for, if they are not the usual ones."""
    argument_fields: Fields | None
    result_fields: Fields | None
    reveal: Mapping[tuple[str, ...], frozenset[str]]
    """The types of placeholder that may be revealed at each argument's path."""
    trusted_fields: tuple[TrustedField, ...]
    trusted_arguments: tuple[TrustedArgument, ...]
    facts: Mapping[str, Any]
    """What a condition sees as `tool`."""
    reply_headers: HeaderNames
    preconditions: frozenset[str]
    """The headers such as If-Match that it takes as arguments, although its schema lacks them."""
    restore: Restore | None = None
    saved_by: tuple[Source, ...] = ()
    """The `restore` of each tool that saves what this one reads."""
    runs_after_approval: bool = False
    """It has `after_approval: run`, or is a skill with a step that has."""

    @property
    def typed_arguments(self) -> frozenset[str]:
        """Those whose type the input schema fixes."""
        return self.fields.with_one_type

    @property
    def upstream(self) -> str:
        if isinstance(self.runs, Endpoint):
            return self.runs.origin
        if self.runs_in_client:
            return "client"
        return f"mcp:{self.runs.server}" if isinstance(self.runs, McpTool) else "local"

    @property
    def overwrites(self) -> bool:
        """What it is sent may replace data that exists."""
        if isinstance(self.runs, McpTool) and self.effect == "mutating":
            return True
        return bool(self.restore) or self.spec.method in ("put", "patch")

    @property
    def mcp_kind(self) -> McpKind:
        """How the MCP endpoint offers it."""
        return self.runs.kind if isinstance(self.runs, McpTool) else "tool"

    @property
    def runs_in_client(self) -> bool:
        return isinstance(self.runs, InClient)

    @property
    def is_skill(self) -> bool:
        return isinstance(self.runs, Skill)

    @property
    def noun(self) -> str:
        return "model" if self.is_model else "tool"

    @property
    def is_model(self) -> bool:
        """A model is compiled into a tool that no agent can name."""
        return self.name.startswith(MODEL_PREFIX)

    @property
    def at(self) -> tuple[str, str]:
        """Its entry in the policy files."""
        return "models" if self.is_model else "tools", self.name.removeprefix(MODEL_PREFIX)

    def allows_binary(self, media_type: str) -> bool:
        """Binary data of this type may pass unscanned, in either direction."""
        ranges = media_type, f"{media_type.partition('/')[0]}/*", "*/*"
        return self.pii == "off" or any(one in self.spec.binary_types for one in ranges)

    def state(self, name: str) -> str:
        """The key of one part of the tool's fast state."""
        return f"{{tool:{self.name}}}:{name}"


def user_endpoint(tool: Tool, servers: Mapping[str, Tool]) -> Endpoint | None:
    """Where the tool's requests go, if they are made on behalf of the end user."""
    runs = tool.runs
    if isinstance(runs, McpTool) and runs.kind != "instructions" and runs.server in servers:
        runs = servers[runs.server].runs
    return runs if isinstance(runs, Endpoint) and runs.acts_for_user else None


@dataclass(frozen=True, eq=False, slots=True)
class Rule:
    name: str
    spec: RuleSpec
    when: Expression | None
    agents: frozenset[str] | None
    """This and the next three are the condition's lists, which a pattern can make long."""
    tools: frozenset[str] | None
    targets: frozenset[str] | None
    whitelist: frozenset[str] | None

    @property
    def binds(self) -> bool:
        """It can deny or hold a call that is granted."""
        return self.spec.mode == "enforce" and self.spec.action != "allow"

    def covers_agent(self, name: str, level: int) -> bool:
        return _admits(self.agents, name) and _admits(self.spec.condition.level, level)

    def covers(self, agent: Agent) -> bool:
        """A demoted agent is covered at both of its levels."""
        return any(self.covers_agent(agent.name, facts["level"]) for facts in agent.facts)

    def covers_tool(self, tool: Tool) -> bool:
        condition = self.spec.condition
        if tool.is_model or self.spec.stage == "model":
            is_for_models = tool.is_model and self.spec.stage == "model"
            return is_for_models and _admits(condition.model, tool.at[1])
        return (
            _admits(self.tools, tool.name)
            and _admits(condition.tool_effect, tool.effect)
            # A tool with no domain belongs to all.
            and (tool.spec.domain is None or _admits(condition.domain, tool.spec.domain))
            and condition.tool_invokes_network in (None, tool.external)
            # A whitelist applies to the tools that it leaves out.
            and tool.name not in (self.whitelist or ())
        )

    def covers_target(self, target: str) -> bool:
        return _admits(self.targets, target)


def _admits(listed: Collection[object] | None, value: object) -> bool:
    return listed is None or value in listed


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class CustomCheck:
    spec: CheckSpec
    version: str
    """Changes whenever its entry in the policy does."""
    trigger: Rule
    """Matches the calls that it is asked about."""
    endpoint: Endpoint | None
    function: Callable[[Any], Any] | None


@dataclass(frozen=True, eq=False)
class Grant:
    """The right to call one tool, with the rules that concern it. Agents may share one."""

    tool: Tool
    agent_rules: tuple[Rule, ...]

    @cached_property
    def call_rules(self) -> tuple[Rule, ...]:
        return self._rules("model" if self.tool.is_model else "tool_call")

    @cached_property
    def result_rules(self) -> tuple[Rule, ...]:
        return self._rules("tool_result")

    @cached_property
    def scans_results(self) -> bool:
        return any(rule.spec.condition.data_contains for rule in self.result_rules)

    @property
    def reads_arguments(self) -> bool:
        conditions = (rule.when for rule in (*self.call_rules, *self.result_rules))
        reads = any(one and "args" in one.variables for one in (*conditions, self.tool.impact))
        return reads or bool(self.tool.trusted_arguments)

    def _rules(self, stage: Stage) -> tuple[Rule, ...]:
        return tuple(
            r for r in self.agent_rules if r.spec.stage == stage and r.covers_tool(self.tool)
        )


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Agent:
    name: str
    level: int
    spec: AgentSpec
    grants: Mapping[str, Grant] = field(default_factory=dict)
    model_grants: Mapping[str, Grant] = field(default_factory=dict)
    narrowed_by: Mapping[str, str] = field(default_factory=dict)
    """For each tool that a whitelist took from the agent's list, that rule's name."""
    through: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The tools that each of its patterns and groups selects."""
    message_rules: tuple[Rule, ...] = ()
    facts: tuple[Mapping[str, Any], ...] = ()
    """What a condition sees as `agent`. After a demotion, it is tried at both levels."""
    when_demoted: Agent | None = None

    @property
    def is_demoted(self) -> bool:
        return self.level < self.spec.level

    def rules_for_message_to(self, target: str) -> list[Rule]:
        return [rule for rule in self.message_rules if rule.covers_target(target)]


@dataclass(frozen=True, eq=False, slots=True)
class Model:
    spec: ModelSpec
    tool: Tool

    @property
    def facts(self) -> Mapping[str, Any]:
        """What a condition sees as `model`."""
        return {"name": self.spec.name, "cleared_for_pii": self.spec.cleared_for_pii}


@dataclass(frozen=True, eq=False)
class Policy:
    version: str
    tools: Mapping[str, Tool]
    tool_names: Names
    routes: Routes
    models: Mapping[str, Model]
    mcp_servers: Mapping[str, Tool]
    mcp_handshakes: frozenset[str]
    """The servers with `stateless: false`."""
    resources: Mapping[str, Resources]
    """By MCP server."""
    mcp: McpSpec
    console_url: str | None
    issuers: Mapping[str, Issuer]
    agents: Mapping[str, Agent]
    rules: tuple[Rule, ...]
    checks: tuple[CustomCheck, ...]
    task: TaskSpec
    approvals: ApprovalsSpec
    webhooks: Mapping[str, Webhook]
    outbound_proxy: OutboundProxy | None
    limits: LimitsSpec
    audit: AuditSpec
    pii: PiiSpec
    pii_types: frozenset[str]
    fields: Fields | None
    """For what is scanned outside a tool's or a model's call."""
    scanner: Scanner
    ner_models: Mapping[str, str]
    warnings: tuple[Diagnostic, ...]

    def expand_tools(self, entries: Iterable[str]) -> frozenset[str]:
        """The tools that names, patterns and `group:NAME` select.

        Raises ValueError, with the likely fix, for an entry that is malformed or selects nothing.
        """
        selected = (self.tool_names.select(selector(entry)) for entry in dict.fromkeys(entries))
        return frozenset(name for names in selected for name in names)

    def user_endpoint(self, tool: Tool) -> Endpoint | None:
        return user_endpoint(tool, self.mcp_servers)

    def checks_for(self, agent: Agent, tool: Tool) -> list[CustomCheck]:
        """The custom checks that can concern the agent's calls of a tool or model."""
        own = (c for c in self.checks if c.spec.stage != "message" and c.trigger.covers(agent))
        return [check for check in own if check.trigger.covers_tool(tool)]

    @property
    def memory_bytes(self) -> int:
        """The default leaves room for the process itself, and any name models, within 1 GiB."""
        return self.limits.max_memory_bytes or (256 if self.ner_models else 640) * 2**20

    @cached_property
    def prompt_limits(self) -> LimitsSpec:
        """A policy that sets `max_request_bytes` alone limits its prompts by that too."""
        limits = self.limits
        usual = (
            limits.max_request_bytes if "max_request_bytes" in limits.model_fields_set else 2**22
        )
        return limits.model_copy(update={"max_request_bytes": limits.max_prompt_bytes or usual})

    @property
    def is_shared(self) -> bool:
        """A lone agent has nobody to leave room for."""
        return len(self.agents) > 1

    @cached_property
    def trusted_sources(self) -> frozenset[str]:
        """Those that some argument relies on, or that a field's condition asks about."""
        tools = self.tools.values()
        sources = {name for t in tools for arg in t.trusted_arguments for name in arg.sources}
        asks = any(field.named_in_request for tool in tools for field in tool.trusted_fields)
        return frozenset(sources | {REQUEST} if asks else sources)

    @cached_property
    def has_several_upstreams(self) -> bool:
        return len({tool.upstream for tool in self.tools.values() if not tool.is_skill}) > 1

    @cached_property
    def upstream_paths(self) -> UpstreamPaths:
        return UpstreamPaths(t.runs for t in self.tools.values() if isinstance(t.runs, Endpoint))

    @cached_property
    def link_targets(self) -> LinkTargets:
        tools = self.tools.values()
        return LinkTargets((t.spec, t.runs) for t in tools if isinstance(t.runs, Endpoint))

    @cached_property
    def has_overwriting_tool(self) -> bool:
        return any(tool.overwrites for tool in self.tools.values())

    @cached_property
    def prerequisites(self) -> list[str]:
        return [name for name, tool in self.tools.items() if tool.is_prerequisite]

    @property
    def upstreams(self) -> list[Tool]:
        return [*self.tools.values(), *self.mcp_servers.values(), *self.model_tools.values()]

    @property
    def credentials(self) -> list[Credential]:
        """All that must never come back in a result."""
        endpoints = [check.endpoint for check in self.checks if check.endpoint]
        found = [c for tool in self.upstreams for c in tool.credentials]
        found += (c for endpoint in endpoints for c in endpoint.credentials)
        found += (c for webhook in self.webhooks.values() for c in webhook.credentials)
        for issuer in self.issuers.values():
            found += secrets_among(issuer.headers.items())
            if issuer.sign_in and (secret := issuer.sign_in.client_secret):
                found += secrets_among([("client_secret", secret)])
        return found + (self.outbound_proxy.credentials if self.outbound_proxy else [])

    @cached_property
    def sign_ins(self) -> Mapping[str, Issuer]:
        """By the name of their `sign_in`."""
        return {one.sign_in.spec.name: one for one in self.issuers.values() if one.sign_in}

    @cached_property
    def model_tools(self) -> Mapping[str, Tool]:
        return {name: model.tool for name, model in self.models.items()}

    @cached_property
    def tools_and_models(self) -> Mapping[str, Tool]:
        """A model is listed under the name that the audit gives it."""
        return {tool.name: tool for tool in (*self.tools.values(), *self.model_tools.values())}
