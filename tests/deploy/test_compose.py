"""The Compose file, as Compose reads it."""

import json
import os
import re
import stat
import subprocess

import pytest

from testbed import servers
from tests.deploy.chart import ROOT, program


def read_compose(env_file, **env):
    """`config` asks no engine."""
    command = [program("docker-compose"), "-f", ROOT / "compose.yaml", "--env-file", env_file]
    return subprocess.run(
        [*command, "config", "--format", "json"], env=env, capture_output=True, text=True
    )


def make_env(folder):
    return subprocess.run(
        [ROOT / "deploy" / "make-env"], cwd=folder, capture_output=True
    ).returncode


@pytest.fixture
def services(tmp_path, tool):
    assert make_env(tmp_path) == 0
    config = read_compose(tmp_path / ".env", MODEL_URL=tool.url, POSTGRES_PASSWORD=servers.PASSWORD)
    return json.loads(config.stdout)["services"]


def test_agents_get_no_secret_of_the_gateway_and_no_way_round_it(services):
    gateway = services["gateway"]["environment"]
    guarded = [gateway[name] for name in ("MAF_SECRET", "MAF_METRICS_TOKEN", "MAF_POSTGRES")]
    guarded.append(services["redis"]["environment"]["REDISCLI_AUTH"])
    assert not [s for s in guarded if s in json.dumps([services["kernel"], services["worker"]])]
    assert list(services["worker"]["networks"]) == ["agents"]
    assert (
        list(services["redis"]["networks"]) == list(services["postgres"]["networks"]) == ["stores"]
    )
    for service in services.values():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))


def test_there_is_no_default_secret_and_none_is_overwritten(tmp_path):
    assert "run deploy/make-env" in read_compose(os.devnull).stderr
    assert make_env(tmp_path) == 0
    written = (tmp_path / ".env").read_text()
    assert (make_env(tmp_path), (tmp_path / ".env").read_text()) == (1, written)
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600
    assert len(set(re.findall(r"=([0-9a-f]{64})\n", written))) == 7
