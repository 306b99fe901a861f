"""Checks that the people whom a tool lists as its approvers can exist, and are enough."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping

from maf_gateway.policy.diagnostics import Diagnostic, Place, unknown
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.model import Agent
from maf_gateway.policy.schema import spec

_ONE_PERSONS = ("sub", "email")
_NOT_A_PERSON = re.compile(r"(groups?|roles?|claims?|team)\s*[:=]|@|.*[*,]", re.IGNORECASE)


def check_approvers(
    tools: Mapping[str, Placed[spec.ToolSpec]],
    issuers: Collection[spec.IssuerSpec],
    agents: Iterable[Agent],
) -> list[Diagnostic]:
    """Returns the warnings."""
    warnings: list[Diagnostic] = []
    of_approvers = {one.issuer: one for one in issuers if _approver_mappings(one)}
    for tool, place in tools.values():
        if "approvers" in tool.model_fields_set:
            warnings += _check_list(tool, place / "approvers", of_approvers)
        if tool.self_approval == "forbid":
            _check_forbidding(tool, place / "self_approval", of_approvers.values(), agents)
    return warnings


def _check_list(
    tool: spec.ToolSpec, place: Place, issuers: Mapping[str, spec.IssuerSpec]
) -> list[Diagnostic]:
    warnings, unmatched, names = [], [], set()
    others: float = tool.self_approval == "confirm"
    for index, entry in enumerate(tool.approvers or ()):
        here = place / index
        if (entry.name is None) != bool(entry.wanted) or (entry.name is not None and entry.issuer):
            here.error("an approver is a name, or has 'group' or 'claims'; write one of these")
        elif entry.group and "groups" in entry.claims:
            here.error("'group' is short for the claim 'groups'; keep one")
        elif problem := _why_nobody_matches(tool, entry, issuers):
            if entry.text is None:
                here.error(problem)
            else:
                unmatched.append(Diagnostic(here.file, here.line, problem))
        elif entry.name is None:
            lists = (len(entry.wanted[claim]) for claim in _ONE_PERSONS if claim in entry.wanted)
            others += min(lists, default=math.inf)
        else:
            names.add(entry.name.strip().casefold())
            # The gateway's own tokens can bear any name, so this one may yet be meant.
            if _NOT_A_PERSON.match(entry.name):
                message = f"'{entry.name}' is read as one person's name; a group is group:NAME"
                warnings.append(Diagnostic(here.file, here.line, message))
    if len(names) + others >= tool.approvals_required:
        # Version 0.1 took any string, and a list that worked through its other names must load.
        return warnings + unmatched
    place.errors.extend(unmatched)
    if not place.has_errors():
        place.error(f"name at least {tool.approvals_required} people")
    return warnings


def _why_nobody_matches(
    tool: spec.ToolSpec, entry: spec.ApproverSpec, issuers: Mapping[str, spec.IssuerSpec]
) -> str | None:
    if entry.name is not None:
        return None if entry.name.strip() else "an empty name can never match"
    if not issuers:
        return (
            "a group or claim can never match: the gateway's own tokens have none, and no "
            "issuer under 'identity' maps anyone to the role approver or admin"
        )
    if entry.issuer is None and len(issuers) > 1:
        return "several issuers have approvers, and each has its own groups; give 'issuer' too"
    if (issuer := issuers.get(entry.issuer or next(iter(issuers)))) is None:
        return unknown("issuer of approvers", entry.issuer, issuers)
    wanted = entry.wanted
    if issuer.issuer not in wanted.get("iss", [issuer.issuer]):
        return f"this can never match: the claim 'iss' is always '{issuer.issuer}'"
    if any(m.agent and _implies(wanted, m.claims) for m in issuer.map):
        return "this can never match: its issuer maps these claims to an agent"
    if all(_excludes(wanted, m.claims) for m in _approver_mappings(issuer)):
        return "this can never match: its issuer maps other people to the role approver"
    if tool.self_approval == "forbid" and not issuer.user_id_claim:
        return "with 'self_approval: forbid', this can never match; give its issuer 'user_id_claim'"
    return None


def _check_forbidding(
    tool: spec.ToolSpec, place: Place, issuers: Collection[spec.IssuerSpec], agents: Iterable[Agent]
) -> None:
    if issuers and not any(issuer.user_id_claim for issuer in issuers):
        place.error("approvers cannot be told from users; give their issuer a 'user_id_claim'")
    for agent in agents:
        if tool.name in agent.grants and "require_user" not in agent.spec.model_fields_set:
            place.error(
                f"'{agent.name}' could get round this by naming no user; give it "
                "'require_user: true', or 'require_user: false' if it works for nobody"
            )


def _approver_mappings(issuer: spec.IssuerSpec) -> list[spec.ClaimMapping]:
    return [mapping for mapping in issuer.map if mapping.role in ("approver", "admin")]


def _implies(some: spec.Claims, other: spec.Claims) -> bool:
    return all(name in some and set(some[name]) <= set(values) for name, values in other.items())


def _excludes(some: spec.Claims, other: spec.Claims) -> bool:
    shared = some.keys() & other.keys() & set(_ONE_PERSONS)
    return any(set(some[name]).isdisjoint(other[name]) for name in shared)
