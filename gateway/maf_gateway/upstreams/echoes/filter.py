"""Every value that a credential has had in this process, and the filter that removes them."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from weakref import WeakKeyDictionary

from maf_gateway import jsondata
from maf_gateway.errors import Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.credentials import Credential, FileCredential, RotatingCredential
from maf_gateway.policy.model import Policy
from maf_gateway.upstreams.echoes.spellings import (
    LONG,
    Spelling,
    compiled,
    secret_parts,
    spellings_of,
)
from maf_gateway.upstreams.echoes.user_tokens import UserTokens, forms_of, spellings_in

REDACTED = "<SECRET>"
HEAD = 4
"""How many characters of a form identify it in a stream."""

# A tool may echo a credential long after it was replaced.
_ROTATIONS_KEPT = 32
_FIXED_VALUES_KEPT = 256

_sent_for_user: ContextVar[tuple[str, ...]] = ContextVar("sent for the user", default=())


class _History:
    """Outlasts policy reloads. Large replies are cleaned in threads, hence the lock."""

    def __init__(self) -> None:
        self._by_source: dict[Hashable, dict[str, None]] = {}
        self._lock = threading.Lock()
        self.values: frozenset[str] = frozenset()
        self.user_tokens = UserTokens()

    def note(self, source: Hashable, value: str, most: int = _ROTATIONS_KEPT) -> None:
        with self._lock:
            kept = self._by_source.setdefault(source, {})
            kept.pop(value, None)
            kept[value] = None
            if value not in self.values:
                if len(kept) > most:
                    del kept[next(iter(kept))]
                self.values = frozenset().union(*self._by_source.values())


class Secrets:
    """A fixed set, longest first, so that a part never hides the whole from its pattern."""

    def __init__(self, values: Iterable[str], earlier: Secrets | None = None) -> None:
        known = earlier._by_text if earlier else {}
        texts = sorted({part for value in values for part in secret_parts(value)}, key=len)
        self._by_text: dict[str, list[Spelling]] = {
            text: known.get(text) or spellings_of(text) for text in reversed(texts)
        }
        self._all = [spelling for found in self._by_text.values() for spelling in found]
        self._any = compiled("|".join(spelling.anchor for spelling in self._all)) if texts else None

    def suspected_in(self, data: bytes) -> Sequence[Spelling]:
        if self._any is None or not self._any.search(data):
            return ()
        return [spelling for spelling in self._all if spelling.suspected.search(data)]

    def without_long(self, text: str) -> str:
        """For text that is still encoded or unfinished, where a word's edges cannot be told."""
        return str(_redact(text, [s for s in self.suspected_in(text.encode()) if s.is_long]))

    @cached_property
    def by_head(self) -> dict[str, list[str]]:
        forms: dict[str, list[str]] = {}
        for form in (form for found in self._all if found.is_long for form in found.unescaped()):
            forms.setdefault(form[:HEAD], []).append(form)
        return forms

    @cached_property
    def longest(self) -> int:
        return max((len(form) for forms in self.by_head.values() for form in forms), default=0)


class _WithUserTokens(Secrets):
    """Adds this call's tokens in every spelling, and other calls' as they were issued."""

    def __init__(self, fixed: Secrets, others: UserTokens) -> None:
        self._fixed, self._others, self._own = fixed, others, _sent_for_user.get()

    def suspected_in(self, data: bytes) -> Sequence[Spelling]:
        tokens = sorted({*self._own, *self._others.suspected_in(data)}, key=len, reverse=True)
        found = [spelling for token in tokens for spelling in spellings_in(data, token)]
        return [*found, *self._fixed.suspected_in(data)]

    @cached_property
    def by_head(self) -> dict[str, list[str]]:
        forms = dict(self._fixed.by_head)
        for form in (form for token in self._own for form in forms_of(token)):
            forms[form[:HEAD]] = [*forms.get(form[:HEAD], ()), form]
        return forms


class EchoFilter:
    """Knows all of a policy's credentials, since one tool may read another's logs."""

    def __init__(self, credentials: Sequence[Credential], history: _History) -> None:
        self._history = history
        self._fixed = {c.read() for c in credentials if not c.rotates}
        self._files = list(
            {c.path: c for c in credentials if isinstance(c, FileCredential)}.values()
        )
        for value in self._fixed:
            # A short value that leaves the policy is more likely a setting than a secret.
            if len(value) >= LONG:
                history.note(None, value, _FIXED_VALUES_KEPT)
        for credential in credentials:
            if isinstance(credential, RotatingCredential):
                credential.report_to(history.note)
        values = history.values
        self._compiled = values, Secrets(self._fixed | values)

    def secrets(self) -> Secrets:
        """Another replica may already have sent a key that this one has not read yet."""
        for file in self._files:
            with suppress(Unavailable):
                file.read()
        known, secrets = self._compiled
        if known is not (values := self._history.values):
            secrets = Secrets(self._fixed | values, secrets)
            self._compiled = values, secrets
        users = self._history.user_tokens
        return _WithUserTokens(secrets, users) if users or _sent_for_user.get() else secrets

    def clean(self, value: Json, size: int = 0) -> tuple[Json, bytes]:
        """The value without credentials, and its JSON, which has about `size` bytes."""
        encoded = jsondata.encoder_for(size)(value)
        if not (suspected := self.secrets().suspected_in(encoded)):
            return value, encoded
        value = _redact(value, suspected)
        return value, jsondata.encode(value)

    def is_in(self, data: bytes) -> bool:
        suspected = self.secrets().suspected_in(data)
        return any(not secret.is_long or secret.exact.search(data) for secret in suspected)


class Echoes:
    def __init__(self) -> None:
        self._history = _History()
        self._filters: WeakKeyDictionary[Policy, EchoFilter] = WeakKeyDictionary()

    def of(self, policy: Policy) -> EchoFilter:
        if (found := self._filters.get(policy)) is None:
            found = self._filters[policy] = EchoFilter(policy.credentials, self._history)
        return found

    def note_user_tokens(self, tokens: Sequence[str]) -> None:
        """They are about to be sent in the course of the current call."""
        _sent_for_user.set(tuple(dict.fromkeys((*tokens, *_sent_for_user.get())))[:4])
        for token in tokens:
            if not self._history.user_tokens.note(token):
                self._history.note(UserTokens, token)

    def watch(self, policy: Policy) -> None:
        """So that a replica with no traffic also sees each value that a file has."""
        self.of(policy).secrets()


def _redact(value: Json, secrets: Sequence[Spelling]) -> Json:
    if isinstance(value, dict):
        return {_redact(key, secrets): _redact(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact(item, secrets) for item in value]
    if value is None or isinstance(value, bool):
        return value
    for secret in secrets:
        text, count = secret.exact.subn(REDACTED, str(value))
        value = text if count else value
    return value
