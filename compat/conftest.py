from compat.gitea import gitea
from compat.identity_server import identity_server
from tests.conftest import (
    _no_settings_of_the_user,
    bubblewrap,
    embedded_lab,
    postgres,
    pytest_asyncio_loop_factories,
    redis,
    shared_lab,
    shared_stores,
    tool,
)

__all__ = [
    "_no_settings_of_the_user",
    "bubblewrap",
    "embedded_lab",
    "gitea",
    "identity_server",
    "postgres",
    "pytest_asyncio_loop_factories",
    "redis",
    "shared_lab",
    "shared_stores",
    "tool",
]
