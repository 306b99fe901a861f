"""The chart against a real API server."""

from contextlib import AsyncExitStack

import pytest

from deploy.checks.cluster import running, until
from tests.deploy import chart
from tests.deploy.chart import AGENT, CHART, CLUSTER, LEAST, MODES, POLICY, SIDECAR, Refused
from tests.deploy.node import Node
from tests.deploy.test_pods import call


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running(tmp_path_factory.mktemp("cluster")) as started:
        yield started


def deploy(cluster, namespace, *values, options=()):
    words = ("upgrade", "--install", "maf", CHART, "-n", namespace, *options)
    return cluster.helm(*words, values=[LEAST, *values])


def secrets_in(cluster, namespace):
    found = cluster.get(namespace, "secrets", "--field-selector", "type=Opaque")
    return {secret["metadata"]["name"]: secret["data"] for secret in found}


def admitted_pods(cluster, namespace):
    wanted = sum(each["spec"]["replicas"] for each in cluster.get(namespace, "deployments"))
    pods = until(lambda: len(found := cluster.get(namespace, "pods")) == wanted and found)
    return {pod["metadata"]["uid"] for pod in pods}


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "sandbox"])
def test_it_is_admitted_as_restricted_and_its_secrets_outlive_each_change(cluster, mode):
    namespace = cluster.namespace(mode.lower().replace(" ", "-"))
    assert "Agents call" in deploy(cluster, namespace, *MODES[mode])
    pods, secrets = admitted_pods(cluster, namespace), secrets_in(cluster, namespace)
    assert "MAF_SECRET" in secrets["maf"]

    edited = [{"policy": {"text": POLICY + "# edited"}}]
    cluster.helm("upgrade", "maf", CHART, "-n", namespace, "--reuse-values", values=edited)
    assert "# edited" in cluster.kubectl(
        "get", "configmap/maf-policy", "-n", namespace, "-o", "yaml"
    )
    assert admitted_pods(cluster, namespace) == pods

    newer = "registry.example.com/maf-gateway:2"
    deploy(cluster, namespace, *MODES[mode], {"gateway": {"image": newer}})
    assert newer in str(cluster.get(namespace, "deployments"))
    cluster.helm("rollback", "maf", "1", "-n", namespace)
    assert newer not in str(cluster.get(namespace, "deployments"))
    assert secrets_in(cluster, namespace) == secrets

    claims = [claim["metadata"] for claim in cluster.get(namespace, "pvc")]
    cluster.helm("uninstall", "maf", "-n", namespace)
    assert not any("deletionTimestamp" in c["metadata"] for c in cluster.get(namespace, "pvc"))
    deploy(cluster, namespace, *MODES[mode])
    assert secrets_in(cluster, namespace) == secrets
    assert [c["metadata"]["uid"] for c in cluster.get(namespace, "pvc")] == [
        c["uid"] for c in claims
    ]


def test_one_gateway_grows_into_a_cluster(cluster):
    namespace = cluster.namespace("growing")
    deploy(cluster, namespace, *MODES["embedded"])
    secrets = secrets_in(cluster, namespace)
    deploy(cluster, namespace, CLUSTER)
    assert len(cluster.get(namespace, "hpa,pdb")) == 2
    assert secrets_in(cluster, namespace) == secrets


def test_a_render_that_cannot_look_up_the_secret_cannot_replace_it(cluster):
    namespace = cluster.namespace("gitops")

    def sync():
        text = chart.helm("template", "maf", CHART, "-n", namespace, values=[LEAST])
        cluster.kubectl("apply", "-f", "-", stdin=text)

    sync()
    secrets = secrets_in(cluster, namespace)
    with pytest.raises(Refused, match="immutable"):
        sync()
    assert secrets_in(cluster, namespace) == secrets


@pytest.mark.parametrize("manager", ["helm", "kubectl"])
def test_a_sidecar_joins_a_deployment_that_is_already_there(cluster, manager):
    namespace = cluster.namespace(f"made-by-{manager}")
    if manager == "helm":
        deploy(cluster, namespace, {"workload": AGENT})
    else:
        cluster.kubectl("apply", "-n", namespace, "-f", "-", stdin=AGENT)
    adopting = ["--take-ownership", "--force-conflicts"] if manager == "kubectl" else []
    deploy(cluster, namespace, SIDECAR, options=adopting)
    until(lambda: any("initContainers" in pod["spec"] for pod in cluster.get(namespace, "pods")))


@pytest.mark.parametrize("level", ["privileged", "baseline", "restricted"])
def test_the_sandbox_needs_a_namespace_without_pod_security(cluster, level):
    namespace = cluster.namespace(f"sandbox-{level}", level)
    profiles = {"seccompProfile": "maf.json", "appArmorProfile": "maf"}
    deploy(cluster, namespace, chart.SANDBOX, {"gateway": {"sandbox": profiles}})
    if level == "privileged":
        assert admitted_pods(cluster, namespace)
    else:
        events = until(
            lambda: cluster.get(namespace, "events", "--field-selector=reason=FailedCreate")
        )
        assert f'violates PodSecurity "{level}:latest": procMount' in events[0]["message"]


async def test_the_clusters_own_tokens_and_keys_identify_an_agent(cluster, tmp_path, tool):
    namespace = cluster.namespace("shop")
    cluster.kubectl(
        "create", "secret", "generic", "crm", "-n", namespace, "--from-literal=token=crm-credential"
    )
    cluster.kubectl("create", "serviceaccount", "other", "-n", namespace)
    deploy(cluster, namespace, SIDECAR)
    admitted_pods(cluster, namespace)

    def issue_token(account, audience):
        meant = [f"--audience={audience}"] if audience else []
        return cluster.kubectl("create", "token", account, "-n", namespace, *meant)

    objects = chart.by_name(cluster.get(namespace, "deployments,configmaps,secrets,pvc"))
    addresses = {
        "http://crm.internal": tool.url,
        "https://kubernetes.default.svc/": f"{cluster.url}/",
    }
    async with AsyncExitStack() as stack:
        gateway, agent = (
            await Node(tmp_path, stack, objects, issue_token, addresses).run("analyst")
        ).values()
        assert (await call(agent, "get_customer", {"id": 7})).code == "ok"
        for wrong in (issue_token("other", "maf"), issue_token("analyst", None)):
            (agent.root / "run/maf/token").write_text(wrong)
            assert (await call(agent, "get_customer", {"id": 7})).code == "ERR701"
        assert "FAIL" not in await gateway.execute("maf-gateway", "doctor")
        operator = await gateway.execute(
            "maf-gateway", "token", "--operator", "a", "--role", "admin"
        )
        await gateway.execute("maf-gateway", "agents", "stop", "analyst", "--token", operator)
