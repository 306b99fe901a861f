"""End users: who a call is made for, and which user a shared task belongs to."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache

from maf_gateway.audit.record import user_label
from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.model import Policy
from maf_gateway.principal import Task, User
from maf_gateway.state.tasks import CLOSED_FOR_S
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.tokens import UserClaims
from maf_pii import Scanner

_NOBODY = b"-"


class Users:
    verify: Callable[[str], Awaitable[UserClaims]]
    """Reads a user's token. Set by whoever builds the environment, since it needs the issuers."""

    def __init__(self, stores: Stores) -> None:
        self._ledger, self._clock, self._keyed = stores.ledger, stores.clock, stores.fingerprints
        self._users = lru_cache(maxsize=4096)(self._user)

    def named(self, policy: Policy, stated: UserClaims) -> User:
        return self._users(stated, policy.scanner)

    def key_of(self, user_id: str) -> str:
        return self._keyed.of("user", user_id)

    def label_of(self, policy: Policy, user_id: str) -> str:
        return user_label(self._keyed, policy.scanner, user_id)

    def as_label(self, policy: Policy, id_or_label: str) -> str:
        """For a search, which takes either."""
        is_label = re.fullmatch(r"<\w+>", id_or_label)
        return id_or_label if is_label else self.label_of(policy, id_or_label)

    async def bind(self, task: Task, user: User | None) -> None:
        """A shared task keeps its user, or opening its id again would hand its data to another."""
        key, value = _binding(task), user.key.encode() if user else _NOBODY
        while (stored := await self._ledger.get(key)) in (None, value):
            change = Change(key, stored, value, self._clock.time() + CLOSED_FOR_S)
            if await self._ledger.commit(None, [change]):
                return
        raise Refusal(Code.ERR773, "A task with this id was opened for another user, or for none.")

    async def has_task(self, user_id: str, task: Task) -> bool:
        return await self._ledger.get(_binding(task)) == self.key_of(user_id).encode()

    def _user(self, stated: UserClaims, scanner: Scanner) -> User:
        label = user_label(self._keyed, scanner, stated.id)
        return User(stated.id, stated.claims, self.key_of(stated.id), label)


def _binding(task: Task) -> str:
    return f"task-user/{task.key}"
