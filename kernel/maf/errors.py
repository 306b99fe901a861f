"""The kernel's exceptions. A run that fails returns a Result instead of raising."""

from __future__ import annotations

from collections.abc import Sequence

from maf.contracts import Failure, Json


class MafError(Exception):
    pass


class ConfigError(MafError, ValueError):
    """A setting or argument is invalid. The message says how to fix it."""


class SessionError(MafError):
    """A session or task does not exist, is in use, or is in the wrong state for the request."""


class InUse(SessionError):
    """Another process is working on the session or task."""


class NotFound(SessionError):
    pass


class StoreError(MafError):
    pass


class ModelError(MafError):
    def __init__(self, message: str, *, retryable: bool = False, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after


class ToolError(MafError):
    """A function tool raises this to refuse a call. The model is shown the message, masked."""


class GatewayError(MafError):
    """The gateway refused something outside a run, or could not be reached."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


class Halt(Exception):
    """Ends a run with a failure. The model gets no further turn."""

    def __init__(
        self, code: str, message: str, *, resumable: bool = False, transient: bool = False
    ) -> None:
        super().__init__(code)
        self.failure = Failure(code, message, resumable or transient, transient)

    @classmethod
    def of(cls, failure: Failure, prefix: str = "") -> Halt:
        flags = {"resumable": failure.resumable, "transient": failure.transient}
        return cls(failure.code, prefix + failure.message, **flags)


class Suspended(Exception):
    """Pauses a run until a person acts."""

    def __init__(self, waiting_for: Sequence[dict[str, Json]]) -> None:
        super().__init__()
        self.waiting_for = list(waiting_for)
