from tests.conftest import (
    _no_settings_of_the_user,
    postgres,
    pytest_asyncio_loop_factories,
    redis,
    tool,
)

__all__ = ["_no_settings_of_the_user", "postgres", "pytest_asyncio_loop_factories", "redis", "tool"]
