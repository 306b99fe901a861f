"""Who may see and decide an approval, and whether two tokens are one person's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from maf_gateway.errors import Code, Refusal
from maf_gateway.identity.claims import has_unverified_email, matches
from maf_gateway.policy.model import Policy
from maf_gateway.policy.schema.spec import ApproverSpec
from maf_gateway.state.approvals import Approval
from maf_gateway.tokens import Operator, Role

# An issuer may give a person another `sub` in each application, but these stay the same.
_SHARED_CLAIMS = ("email", "oid", "upn")


def is_approver(policy: Policy, operator: Operator, approval: Approval) -> bool:
    tool = policy.tools.get(approval.tool)
    if tool is None or not operator.may(Role.APPROVER):
        return False
    listed = tool.spec.approvers
    return listed is None or any(_is_listed(entry, operator) for entry in listed)


def is_confirming_user(policy: Policy, operator: Operator, approval: Approval) -> bool:
    tool, user = policy.tools.get(approval.tool), approval.user
    is_own = user is not None and operator.confirms and operator.user_id == user.id
    return is_own and tool is not None and tool.spec.self_approval == "confirm"


def may_decide(policy: Policy, operator: Operator, approval: Approval) -> bool:
    return is_approver(policy, operator, approval) or is_confirming_user(policy, operator, approval)


def may_see(policy: Policy, operator: Operator, approval: Approval) -> bool:
    return operator.may(Role.AUDITOR) or may_decide(policy, operator, approval)


def recorded_name(policy: Policy, operator: Operator, approval: Approval) -> str:
    """A user's id may be personal data, so one who decides as the user goes by its label."""
    as_user = approval.user if not is_approver(policy, operator, approval) else None
    return as_user.label if as_user else operator.name


def why_not_approve(policy: Policy, operator: Operator, approval: Approval) -> Refusal | None:
    """For one who may decide. Anyone who may decide can reject."""
    own, user = aliases(policy, operator, approval), approval.user
    if own & {*approval.approver_aliases, *map(_named, approval.approved_by)}:
        return Refusal(Code.ERR773, "You have approved this already. It needs another person.")
    if user is None:
        return None
    tool = policy.tools[approval.tool].spec
    # Where the user counts as a person, or must not, everyone else must be known to be another.
    counts_user = tool.self_approval == "confirm" and tool.approvals_required > 1
    if operator.user_id is None and (counts_user or tool.self_approval == "forbid"):
        detail = (
            "Your token has no user id, so it does not show that you are not this call's user. "
            "Sign in through an issuer with 'user_id_claim', or use a token made with --user-id."
        )
        return Refusal(Code.ERR771, detail, reason="the approver may be the user")
    if tool.self_approval == "forbid" and own & _of_user(user.id, user.claims):
        detail = "This call is made for you, so another person must approve it."
        return Refusal(Code.ERR771, detail, reason="the approver is the user")
    return None


def aliases(policy: Policy, operator: Operator, approval: Approval) -> set[str]:
    """All that identifies the person. Two who share any of it count as one."""
    found = {_named(operator.name), *_in_claims(operator.claims)}
    if isinstance(subject := operator.claims.get("sub"), str):
        found.add(f"subject {operator.issuer} {subject}")
    if operator.user_id is not None:
        found.add(_named(operator.user_id))
    if approval.user and is_confirming_user(policy, operator, approval):
        found |= _of_user(approval.user.id, approval.user.claims)
    return found


def _of_user(user_id: str, claims: Mapping[str, Any]) -> set[str]:
    return {_named(user_id), *_in_claims(claims)}


def _in_claims(claims: Mapping[str, Any]) -> Iterator[str]:
    values = (claims.get(name) for name in _SHARED_CLAIMS)
    return (_named(value) for value in values if isinstance(value, str) and value.strip())


def _named(name: str) -> str:
    return f"name {name.strip().casefold()}"


def _is_listed(entry: ApproverSpec, operator: Operator) -> bool:
    if entry.name is not None:
        return _named(entry.name) == _named(operator.name)
    if "email" in entry.claims and has_unverified_email(operator.claims):
        return False
    return entry.issuer in (None, operator.issuer) and matches(entry.wanted, operator.claims)
