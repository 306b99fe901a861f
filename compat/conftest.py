from compat.gitea import gitea
from compat.identity_server import identity_server
from tests.conftest import (
    _no_settings_of_the_user,
    bubblewrap,
    embedded_lab,
    pytest_asyncio_loop_factories,
    tool,
)

__all__ = [
    "_no_settings_of_the_user",
    "bubblewrap",
    "embedded_lab",
    "gitea",
    "identity_server",
    "pytest_asyncio_loop_factories",
    "tool",
]
