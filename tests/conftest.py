import gc
import inspect
import os
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import aiohttp
import pytest
import uvloop
from hypothesis import is_hypothesis_test, settings

from maf_gateway import extras
from maf_gateway.stores.opening import Locations
from testbed import servers
from tests.support.lab import Lab
from tests.support.mock_tool import MockTool

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# As `serve` does. Collecting garbage at Python's own pace takes a good part of the tests' time.
gc.set_threshold(20_000, 20, 20)

# A test is slow if it is a property test, is in one of these folders or files, has one of these
# fixtures or parameters, or uses one of these names, each of which starts a process.
SLOW_FOLDERS = {"deploy", "docs", "e2e", "fuzz"}
SLOW_FILES = {
    *("test_admission", "test_approved_runs", "test_every_api", "test_model_apis"),
    *("test_condition_cost", "test_custom_checks", "test_restore_properties"),
    "test_injection",
}
SLOW_FIXTURES = {
    "browser",
    "bubblewrap",
    "maf",
    "models",
    "page",
    "postgres",
    "redis",
    "redis_cluster",
    "transformer",
}
SLOW_PARAMETERS = {"postgres", "redis", "redis_cluster", "shared"}
SLOW_NAMES = {"command", "operate", "spawn", "subprocess"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if (
            is_hypothesis_test(item.function)
            or item.path.parent.name in SLOW_FOLDERS
            or item.path.stem in SLOW_FILES
            or SLOW_FIXTURES & set(item.fixturenames)
            or SLOW_PARAMETERS & {value for value in parameters if isinstance(value, str)}
            or SLOW_NAMES & set(inspect.unwrap(item.function).__code__.co_names)
        ):
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI. {report.longrepr}"
    return report


def pytest_asyncio_loop_factories():
    """The loop that `serve` runs on."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def _no_settings_of_the_user(monkeypatch):
    for name in [name for name in os.environ if name.startswith("MAF_")]:
        monkeypatch.delenv(name)


def _server(starter):
    with ExitStack() as stack:
        try:
            server = stack.enter_context(starter)
        except servers.Missing as missing:
            pytest.skip(f"{missing} is not installed")
        yield server


@pytest.fixture(scope="session")
def redis():
    yield from _server(servers.redis())


@pytest.fixture(scope="session")
def redis_cluster():
    yield from _server(servers.redis_cluster())


@pytest.fixture(scope="session")
def postgres():
    yield from _server(servers.postgres("-c", "fsync=off"))


@pytest.fixture(scope="session")
def transformer():
    """The hub name of a real token-classification model."""
    if not extras.is_installed("transformer"):
        pytest.skip("the transformer extra is not installed")
    return "dslim/bert-base-NER"


@pytest.fixture
def bubblewrap(monkeypatch):
    try:
        folder = Path(servers.program("bwrap")).parent
    except servers.Missing:
        pytest.skip("bubblewrap is not installed")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{folder}")


@pytest.fixture
def shared_stores(tmp_path, redis, postgres):
    return Locations(tmp_path / "state", redis.url, postgres.new_database())


@pytest.fixture(params=["embedded", "shared"])
def stores(request, tmp_path):
    if request.param == "embedded":
        return Locations(tmp_path / "state")
    return request.getfixturevalue("shared_stores")


@pytest.fixture
async def tool():
    async with MockTool().serving() as mock:
        yield mock


@pytest.fixture
async def embedded_lab(tmp_path, tool, monkeypatch):
    """For what no store can change."""
    async with AsyncExitStack() as stack:
        connector = aiohttp.TCPConnector(limit=0)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        yield Lab(tmp_path, Locations(tmp_path / "state"), tool, http, stack, monkeypatch)


@pytest.fixture
def lab(stores, embedded_lab):
    """Runs the test on the embedded stores, and again on Redis and PostgreSQL."""
    embedded_lab.stores = stores
    return embedded_lab


@pytest.fixture
def shared_lab(shared_stores, embedded_lab):
    embedded_lab.stores = shared_stores
    return embedded_lab
