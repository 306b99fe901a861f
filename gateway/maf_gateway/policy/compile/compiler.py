"""Loads a policy: reads its files, lists every error, and compiles it once."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from maf_gateway.policy.compile.agents import AgentCompiler
from maf_gateway.policy.compile.approvers import check_approvers
from maf_gateway.policy.compile.console import compile_console_url
from maf_gateway.policy.compile.custom_checks import compile_check
from maf_gateway.policy.compile.directory import Directory
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.functions import Library, read_library
from maf_gateway.policy.compile.issuers import (
    check_sign_ins,
    check_user_ids,
    compile_issuer,
    issuers_of_users,
)
from maf_gateway.policy.compile.mcp_entries import compile_resources
from maf_gateway.policy.compile.on_behalf_of import check_user_tokens
from maf_gateway.policy.compile.outbound import compile_proxy
from maf_gateway.policy.compile.remotes import tool_for_model, tool_for_server
from maf_gateway.policy.compile.routes import Routes
from maf_gateway.policy.compile.rules import RuleCompiler
from maf_gateway.policy.compile.tool_lists import check_restored_upstreams, written_out
from maf_gateway.policy.compile.tools import ToolCompiler
from maf_gateway.policy.compile.webhooks import compile_webhook
from maf_gateway.policy.diagnostics import Diagnostic, PolicyError, unknown
from maf_gateway.policy.load.files import policy_files, read_documents
from maf_gateway.policy.load.sections import Placed, Sections, by_name
from maf_gateway.policy.model import Model, Policy, Tool
from maf_gateway.policy.schema import spec
from maf_pii import OPTIONAL_TYPES, TYPES, Fields, Pattern, Scanner


def load_policy(path: Path, *, resolve: bool = True) -> Policy:
    """Without `resolve`, no credential or certificate is read, and the policy cannot call tools."""
    return read_policy(path, resolve=resolve)[0]


def read_policy(
    path: Path, *, resolve: bool, edited: Mapping[Path, bytes] | None = None
) -> tuple[Policy, Sections]:
    """With its entries as they are written, which take too much memory for a gateway to keep."""
    errors: list[Diagnostic] = []
    unreadable: list[Diagnostic] = []
    sections = Sections()
    digest = hashlib.sha256()
    try:
        files = policy_files(path)
        library = read_library(path)
    except OSError as error:
        raise PolicyError([Diagnostic(path, 1, f"cannot list it: {error.strerror}")]) from None
    for file in files:
        for document, place in read_documents(file, errors, unreadable, (edited or {}).get(file)):
            # A new test changes no decision, and so makes no new version.
            if decisive := _without_tests(document):
                for piece in _repr_in_pieces(decisive, levels=2):
                    digest.update(piece.encode())
            sections.add(document, place)

    digest.update(library.digest.encode())
    policy = _compile(sections, library, digest.hexdigest(), resolve)
    if unreadable:
        # What seems undefined may well be in the file that did not parse.
        undefined = ("unknown tool ", "unknown agent ", "unknown domain ", "the pattern ")
        errors = unreadable + [f for f in errors if not f.message.startswith(undefined)]
    elif not errors and not policy.upstreams and not policy.agents:
        errors = [Diagnostic(path, 1, "no tools or agents here; add them in a .yaml or .yml file")]
    if errors:
        raise PolicyError(errors)
    return policy, sections


def _without_tests(document: object) -> object:
    if isinstance(document, dict):
        return {key: value for key, value in document.items() if key != "tests"}
    return document


def _repr_in_pieces(value: object, levels: int) -> Iterator[str]:
    """`repr` holds the GIL until it ends, so for a whole document it would stall calls."""
    if not (levels and value and isinstance(value, dict | list)):
        yield repr(value)
        return
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    for index, item in enumerate(value):
        yield ", " if index else opening
        if isinstance(value, dict):
            yield f"{item!r}: "
        yield from _repr_in_pieces(value[item] if isinstance(value, dict) else item, levels - 1)
    yield closing


def _compile(sections: Sections, library: Library, version: str, resolve: bool) -> Policy:
    warnings: list[Diagnostic] = []
    limits = sections.setting(spec.LimitsSpec)
    pii = sections.setting(spec.PiiSpec)
    pii_types = frozenset({*TYPES, *OPTIONAL_TYPES, *(pattern.type for pattern in pii.patterns)})

    directory = Directory(sections)
    tool_names, agents = directory.tool_names, directory.agents
    written_tools = written_out(directory.tools, directory.effects, tool_names)
    compiler = partial(
        ToolCompiler, library=library, limits=limits, pii=pii, pii_types=pii_types, resolve=resolve
    )

    def alone(entry: Placed[spec.ToolSpec]) -> Tool:
        return compiler({entry.spec.name: entry}).compile()[entry.spec.name]

    servers = {
        name: alone(tool_for_server(*entry))
        for name, entry in by_name(sections.entries(spec.McpServerSpec)).items()
    }
    models = {
        name: Model(entry.spec, alone(tool_for_model(*entry)))
        for name, entry in by_name(sections.entries(spec.ModelSpec)).items()
    }
    tools = compiler(written_tools, servers=servers).compile()
    check_restored_upstreams(directory.tools, tools)
    routes = Routes()
    for name, tool in tools.items():
        check_user_tokens(tool, written_tools[name].place, tools, servers)
        if tool.spec.service and isinstance(tool.runs, Endpoint):
            routes.add(
                name, tool.spec.service, tool.spec.route, tool.runs, written_tools[name].place
            )
    consoles = sections.entries(spec.ConsoleSpec)
    console_url = compile_console_url(*consoles[0], resolve) if consoles else None
    issuers = by_name(sections.entries(spec.IssuerSpec), "issuer")
    users_confirm = any(tool.spec.self_approval == "confirm" for tool in tools.values())
    check_user_ids(issuers.values())
    check_sign_ins(issuers.values(), console_url)
    warnings += library.unused()
    webhooks = by_name(sections.entries(spec.WebhookSpec))
    domains = {tool.spec.domain for tool in tools.values() if tool.spec.domain}
    rule_compiler = RuleCompiler(
        tools, tool_names, directory.agent_names, models, domains, pii_types, warnings
    )
    rules = tuple(
        rule_compiler.compile(*entry)
        for entry in by_name(sections.entries(spec.RuleSpec), "rule").values()
    )
    checks = by_name(sections.entries(spec.CheckSpec))
    for name in checks.keys() & {rule.name for rule in rules}:
        (checks[name].place / "name").error(f"a rule is also called '{name}'; rename one")
    agent_compiler = AgentCompiler(tools, tool_names, rules, models)
    compiled_agents = {name: agent_compiler.compile(agent) for name, agent in agents.items()}
    issuer_specs = [issuer.spec for issuer in issuers.values()]
    warnings += check_approvers(written_tools, issuer_specs, compiled_agents.values())
    confirming = issuers_of_users(issuer_specs) if users_confirm else set()
    proxies = sections.entries(spec.OutboundProxySpec)
    definitions = [
        tool.definition for tool in (*tools.values(), *servers.values()) if tool.spec.command
    ]
    return Policy(
        version=hashlib.sha256(repr([version, *definitions]).encode()).hexdigest()[:12],
        tools=tools,
        tool_names=tool_names,
        routes=routes,
        models=models,
        mcp_servers=servers,
        mcp_handshakes=frozenset(
            server.name
            for server, _ in sections.entries(spec.McpServerSpec)
            if not server.stateless
        ),
        resources=compile_resources(
            {name: tool.runs for name, tool in tools.items()},
            {name: entry.place for name, entry in written_tools.items()},
        ),
        mcp=sections.setting(spec.McpSpec),
        console_url=console_url,
        issuers={
            name: compile_issuer(*entry, agents, resolve, confirms=name in confirming)
            for name, entry in issuers.items()
        },
        agents=compiled_agents,
        rules=rules,
        checks=tuple(compile_check(*entry, rule_compiler, resolve) for entry in checks.values()),
        task=sections.setting(spec.TaskSpec),
        approvals=sections.setting(spec.ApprovalsSpec),
        webhooks={name: compile_webhook(*entry, resolve) for name, entry in webhooks.items()},
        outbound_proxy=compile_proxy(*proxies[0], resolve) if proxies else None,
        limits=limits,
        audit=sections.setting(spec.AuditSpec),
        pii=pii,
        pii_types=pii_types,
        fields=Fields(types=pii_types.intersection(pii.types)) if pii.types else None,
        scanner=_scanner(sections.entries(spec.PiiSpec), pii_types),
        ner_models=_ner_models(sections.entries(spec.PiiSpec)),
        warnings=tuple(warnings),
    )


def _scanner(sections: list[Placed[spec.PiiSpec]], types: frozenset[str]) -> Scanner:
    if not sections:
        return Scanner()
    pii, place = sections[0]
    patterns = []
    for index, pattern in enumerate(pii.patterns):
        try:
            patterns.append(Pattern(pattern.type, pattern.regex))
        except ValueError as error:
            (place / "patterns" / index).error(str(error))
    for name in set(pii.types or ()) - types:
        (place / "types").error(unknown("PII type", name, types))
    for name, style in pii.masks.items():
        if name not in types:
            (place / "masks" / name).error(unknown("PII type", name, types))
        elif (name, style) == ("secret", "partial"):
            (place / "masks" / name).error("no part of a secret is shown; use redact")
    return Scanner(patterns, pii.allow)


def _ner_models(sections: list[Placed[spec.PiiSpec]]) -> dict[str, str]:
    return {
        language: _ner_model(model, place.file.parent.absolute())
        for pii, place in sections
        for language, model in pii.ner.items()
    }


def _ner_model(model: str, beside: Path) -> str:
    """A folder's path starts at the policy file's. A package's or a hub's name stays as it is."""
    first, *rest = model.split("/")
    # With a folder `models` there, a mistyped `models/nre` must not be fetched from the hub.
    is_path = len(rest) > 1 or (beside / first).is_dir()
    return str(beside / model) if is_path else model
