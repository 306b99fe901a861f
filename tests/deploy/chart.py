"""Renders the chart."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm" / "maf"
EXAMPLES = ROOT / "helm" / "examples"

AGENT = (EXAMPLES / "agent.yaml").read_text()
POLICY = (EXAMPLES / "policy.yaml").read_text()
CLUSTER = yaml.safe_load((EXAMPLES / "cluster.yaml").read_text())
AGENTS = """
agents:
  - name: analyst
    model: {provider: scripted, replies: [{tool: add_note, arguments: {text: hello}}, Noted]}
"""

LEAST = {
    "gateway": {"image": "registry.example.com/maf-gateway:1", "credentials": ["crm"]},
    "kernel": {"image": "registry.example.com/maf-kernel:1", "agents": AGENTS},
    "policy": {"text": POLICY},
}
STORES = {"stores": CLUSTER["stores"]}
SIDECAR = {"mode": "sidecar", "workload": AGENT}
SANDBOX = {"gateway": {"sandbox": {"enabled": True}}, "policy": {"functionsConfigMap": "functions"}}
TLS = {"gateway": {"tlsSecret": "certificate"}}
MODES = {
    "embedded": [{"kernel": {"enabled": True}}],
    "cluster": [CLUSTER, {"workload": AGENT}],
    "cluster with TLS": [CLUSTER, TLS, {"kernel": {"postgres": {"name": "traces", "key": "uri"}}}],
    "sidecar": [SIDECAR, {"serviceMonitor": {"enabled": True}}],
    "sidecar on shared stores": [SIDECAR, STORES],
    "sandbox": [SANDBOX],
}


class Refused(Exception):
    pass


def program(name):
    folders = [ROOT / ".tools" / part / "bin" for part in ("helm", "cluster")]
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


def helm(*words, values=(), kubeconfig=os.devnull):
    """Never with the user's own kubeconfig, or their HELM_ settings."""
    with tempfile.TemporaryDirectory() as folder:
        command = [program("helm"), "--kubeconfig", kubeconfig, *words]
        for number, layer in enumerate(values):
            (file := Path(folder, f"{number}.json")).write_text(json.dumps(layer))
            command += ["--values", file]
        done = subprocess.run(command, capture_output=True, text=True, env={"HOME": folder})
    if done.returncode:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


def by_name(objects):
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def documents(*values, release="maf", chart=CHART, options=()):
    text = helm("template", release, chart, "-n", "shop", *options, values=values)
    return [found for found in yaml.load_all(text, yaml.CSafeLoader) if found]


def render(*values, **options):
    return by_name(documents(LEAST, *values, **options))


def pod_of(workload):
    spec = workload["spec"]
    return spec.get("jobTemplate", workload)["spec"].get("template", workload)["spec"]


def containers_of(pod):
    return {each["name"]: each for each in (*pod.get("initContainers", ()), *pod["containers"])}
