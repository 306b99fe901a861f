"""What the chart renders, and what it refuses to."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.deploy import chart
from tests.deploy.chart import (
    AGENT,
    CHART,
    CLUSTER,
    LEAST,
    MODES,
    SIDECAR,
    STORES,
    Refused,
    containers_of,
    pod_of,
    render,
)

POD = {"containers": [{"name": "agent", "image": "agent"}]}
KERNEL = {"kernel": {"enabled": True}}


def workload(kind="Deployment", pod=None, container=None, **spec):
    pod = POD | {"containers": [POD["containers"][0] | (container or {})]} | (pod or {})
    spec = {"template": {"spec": pod}} | spec
    if kind == "CronJob":
        spec["jobTemplate"] = {"spec": {"template": spec.pop("template")}}
    written = {"kind": kind, "metadata": {"name": "agent"}, "spec": pod if kind == "Pod" else spec}
    return {"mode": "sidecar", "workload": json.dumps({"apiVersion": "v1"} | written)}


def from_secret(name):
    return {"env": [{"name": "X", "valueFrom": {"secretKeyRef": {"name": name, "key": "k"}}}]}


def test_each_mode_passes_lint_and_the_schemas_of_the_oldest_and_newest_kubernetes(tmp_path):
    distinct = {}
    for values in MODES.values():
        assert "0 chart(s) failed" in chart.helm("lint", "--strict", CHART, values=[LEAST, *values])
        found = chart.documents(LEAST, *values)
        assert len(chart.by_name(found)) == len(found)
        distinct |= {json.dumps(each): each for each in found if each["kind"] != "ServiceMonitor"}
    validate = Path(sys.executable).with_name("kubernetes-validate")
    # These use the youngest fields.
    young = [text for text in distinct if "initContainers" in text or "DisruptionBudget" in text]
    for version, texts in ([], distinct), (["-k", "1.29"], young):
        (file := tmp_path / "all.yaml").write_text("\n---\n".join(texts))
        said = subprocess.run(
            [validate, "--strict", *version, file], capture_output=True, text=True
        )
        assert (said.returncode, said.stdout.count(" passed ")) == (0, len(texts)), said.stdout


REFUSALS = {
    "No image is published": [{"gateway": {"image": ""}}],
    "Give the policy one way": [{"policy": {"text": ""}}, {"policy": {"configMap": "both"}}],
    "or neither": [{"stores": {"redis": {"name": "s", "key": "k"}}}],
    "a retried write could run once on each": [
        {"gateway": {"replicas": 2}},
        {"gateway": {"maxReplicas": 2}},
        workload(replicas=2),
        workload("StatefulSet", replicas=2),
        workload(strategy={"rollingUpdate": {"maxSurge": 1}}),
        workload(strategy={"rollingUpdate": {"maxSurge": "25%"}}),
        workload("DaemonSet"),
        workload("Job", parallelism=2),
        workload("CronJob"),
        SIDECAR | {"workload": f"{AGENT}---\n{workload()['workload']}"},
    ],
    "is below gateway.replicas": [STORES | {"gateway": {"replicas": 3, "maxReplicas": 2}}],
    "requests.cpu": [STORES | {"gateway": {"maxReplicas": 2, "resources": {"requests": None}}}],
    "cannot set MAF_REDIS": [{"gateway": {"env": [{"name": "MAF_REDIS", "value": "x"}]}}],
    "Set gateway.sandbox.enabled": [{"policy": {"functionsConfigMap": "f"}}],
    "keep Prometheus from": [{"serviceMonitor": {"enabled": True}}],
    "needs a pod to join": [{"mode": "sidecar"}],
    "is for mode: shared": [
        SIDECAR | KERNEL,
        SIDECAR | {"gateway": {"replicas": 2}},
        SIDECAR | {"networkPolicy": {"agentNamespaces": ["a"]}},
    ],
    "needs kernel.image": [{"kernel": {"enabled": True, "agents": ""}}],
    "Set kernel.redis": [{"kernel": {"enabled": True, "workers": 1}}],
    "in kernel.egress": [{"kernel": CLUSTER["kernel"] | {"egress": []}}],
    "which is the gateway's": [
        STORES | {"kernel": CLUSTER["kernel"] | {"redis": STORES["stores"]["redis"]}},
        {"kernel": {"enabled": True, "existingSecret": "maf"}},
        {"kernel": {"enabled": True} | from_secret("crm")},
        workload(container=from_secret("maf")),
        workload(container=from_secret("crm")) | {"mode": "shared"},
        workload(container=from_secret("key")) | {"gateway": from_secret("key")},
        workload(pod={"initContainers": [{"envFrom": [{"secretRef": {"name": "maf"}}]}]}),
        workload(pod={"volumes": [{"name": "v", "secret": {"secretName": "maf-stores"}}]}) | STORES,
        workload(pod={"volumes": [{"projected": {"sources": [{"secret": {"name": "crm"}}]}}]}),
    ],
    "is the gateway's. Give": [
        workload(container={"volumeMounts": [{"name": "maf-credentials-0", "mountPath": "/c"}]}),
        workload(container={"name": "maf-gateway"}),
    ],
    "could read the gateway's files": [
        workload(pod={"volumes": [{"name": "v", "hostPath": {"path": "/data"}}]}),
        workload(pod={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "maf"}}]}),
    ],
    "sets shareProcessNamespace": [workload(pod={"shareProcessNamespace": True})],
    "sets hostNetwork": [workload(pod={"hostNetwork": True}) | {"mode": "shared"}],
    "privileged or adds": [
        workload(container={"securityContext": {"privileged": True}}),
        workload(container={"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}),
    ],
    "listens on port 18081": [workload(container={"ports": [{"containerPort": 18081}]})],
    "in the namespace other": [
        {"workload": AGENT.replace("{name: analyst}", "{namespace: other}")}
    ],
    "in valid YAML": [{"workload": "a: [\n"}],
    "content, not its name": [{"workload": "agent.yaml"}, {"policy": {"text": "a/policy.yaml"}}],
    "Save it as UTF-8": [{"workload": AGENT.encode("utf-16-le").decode()}],
    "holds no Deployment": [{"workload": "kind: Service"}],
    "cannot connect a Rollout": [workload("Rollout")],
    "has no containers": [{"workload": "kind: Job"}],
    "replica['\" ]": [{"gateway": {"replica": 2}}],
    "ipBlock": [{"networkPolicy": {"adminFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}}],
    "agentEgress": [{"networkPolicy": {"agentEgress": [{}]}}],
    "stores.redis": [{"stores": {"redis": "redis://inline"}}],
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_an_unsafe_or_mistyped_setup_fails_with_its_reason(reason):
    for values in REFUSALS[reason]:
        with pytest.raises(Refused, match=reason):
            render(values)


def test_the_sandbox_is_refused_where_the_cluster_cannot_give_it():
    with pytest.raises(Refused, match=r"1\.33 or later"):
        render(chart.SANDBOX, options=["--kube-version", "v1.32.4-eks-1"])


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job", "CronJob", "Pod"])
def test_a_sidecar_joins_each_kind_and_leaves_its_settings(kind):
    own = {
        "terminationGracePeriodSeconds": 100,
        "securityContext": {"fsGroup": 1000680000},
        "initContainers": [{"name": "mesh", "restartPolicy": "Always"}],
    }
    env = [{"name": "MAF_TOKEN_FILE", "value": "{{ .Values.gateway }}"}]
    pod = pod_of(
        render(workload(kind, own, {"env": env}, concurrencyPolicy="Forbid"))[kind, "agent"]
    )
    mesh, gateway, agent = containers_of(pod).values()
    assert (mesh["name"], gateway["restartPolicy"]) == ("mesh", "Always")
    assert {"name": "MAF_HOST", "value": "127.0.0.1"} in gateway["env"]
    assert agent["env"] == [{"name": "MAF_GATEWAY_URL", "value": "http://127.0.0.1:18080"}, *env]
    assert [mount["name"] for mount in agent["volumeMounts"]] == ["maf-token"]
    assert (
        mesh["securityContext"]
        == agent["securityContext"]
        == {"capabilities": {"drop": ["NET_RAW"]}}
    )
    assert pod["securityContext"] == own["securityContext"]
    assert (pod["terminationGracePeriodSeconds"], pod["automountServiceAccountToken"]) == (
        140,
        False,
    )


def test_no_rollout_waits_for_a_pod_that_needs_the_old_pods_volume():
    def strategy(name, *values):
        return render(*values)["Deployment", name]["spec"].get("strategy")

    assert strategy("agent", workload())["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    recreate = {"type": "Recreate"}
    assert strategy("agent", workload(strategy=recreate)) == strategy("maf") == recreate
    assert strategy("agent", workload(replicas=3), STORES) is None


def test_a_manifest_is_read_however_it_was_saved():
    clean = render(SIDECAR)
    for text in (
        "\ufeff" + AGENT.replace("\n", "\r\n"),
        "---\n# nothing\n" + AGENT.replace("---", "--- # next") + "\n---\n\n",
    ):
        saved = render(SIDECAR, {"workload": text})
        assert saved.keys() == clean.keys()
        assert saved["Deployment", "analyst"] == clean["Deployment", "analyst"]


def test_a_parent_chart_adds_the_sidecar_as_the_manual_says(tmp_path):
    manual = (chart.ROOT / "docs" / "deploy.md").read_text()
    call = next(
        line for line in manual.splitlines() if line.startswith('{{ include "maf.workload"')
    )
    for folder in ("charts", "templates"):
        (tmp_path / folder).mkdir()
    (tmp_path / "charts" / "maf").symlink_to(CHART)
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
    (tmp_path / "templates" / "agent.yaml").write_text(
        f'{{{{ define "app.agent" }}}}\n{AGENT}{{{{ end }}}}\n{call}'
    )
    values = {"maf": LEAST | {"mode": "sidecar"}}
    found = chart.by_name(chart.documents(values, release="app", chart=tmp_path))
    direct = render(SIDECAR, release="app")
    assert found.keys() == direct.keys()
    assert found["Deployment", "analyst"] == direct["Deployment", "analyst"]


def test_with_existing_secrets_every_render_is_the_same():
    values = CLUSTER, {"gateway": {"existingSecret": "a"}, "kernel": {"existingSecret": "b"}}
    assert render(*values) == render(*values)


def test_each_address_leads_to_a_port_of_the_gateway():
    for values, services in (MODES["cluster"], ["gateway", "admin"]), ([SIDECAR], ["admin"]):
        found = render(*values)
        behind = found.get(("Deployment", "maf"), found["Deployment", "analyst"])
        ports = containers_of(pod_of(behind))["maf-gateway"]["ports"]
        listening = {port["name"]: port["containerPort"] for port in ports}
        for name in services:
            spec = found["Service", f"maf-{name}"]["spec"]
            assert (
                spec["selector"].items() <= behind["spec"]["template"]["metadata"]["labels"].items()
            )
            (port,) = spec["ports"]
            assert port.get("targetPort", port["port"]) == listening[f"maf-{port['name']}"]
        assert ("Service", "maf") not in found

    found = render(CLUSTER)
    monitor = found["ServiceMonitor", "maf"]["spec"]
    assert [
        name
        for (kind, name), each in found.items()
        if kind == "Service"
        and monitor["selector"]["matchLabels"].items() <= each["metadata"]["labels"].items()
    ] == ["maf-admin"]
    credentials = monitor["endpoints"][0]["authorization"]["credentials"]
    assert credentials["key"] in found["Secret", credentials["name"]]["data"]
    assert "replicas" not in found["Deployment", "maf"]["spec"]


def test_a_long_release_name_still_gives_names_that_fit():
    names = [{name for _, name in render(CLUSTER, release="r" * 52 + last)} for last in "ab"]
    assert not names[0] & names[1]
    assert max(map(len, names[0])) <= 63


def test_the_schema_and_the_values_list_the_same_keys():
    def compare(values, schema):
        assert schema["additionalProperties"] is False
        assert values.keys() == schema["properties"].keys() - {"global"}
        for key, value in values.items():
            if "properties" in schema["properties"][key]:
                compare(value, schema["properties"][key])

    compare(
        *(yaml.safe_load((CHART / f).read_text()) for f in ("values.yaml", "values.schema.json"))
    )
