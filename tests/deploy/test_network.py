"""Who can reach whom, by reading the rendered NetworkPolicies as Kubernetes defines them."""

from typing import NamedTuple

from tests.deploy.chart import AGENT, CLUSTER, LEAST, documents


class Pod(NamedTuple):
    namespace: str
    labels: dict


def selects(selector, labels):
    tests = {
        "In": lambda term: labels.get(term["key"]) in term["values"],
        "DoesNotExist": lambda term: term["key"] not in labels,
    }
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        tests[term["operator"]](term) for term in selector.get("matchExpressions", ())
    )


def is_peer(peer, home, pod):
    spaces = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": home}})
    return selects(spaces, {"kubernetes.io/metadata.name": pod.namespace}) and selects(
        peer.get("podSelector", {}), pod.labels
    )


def lets(objects, pod, direction, side, other, port):
    binding = [
        each["spec"]
        for each in objects
        if (each["kind"], each["metadata"].get("namespace")) == ("NetworkPolicy", pod.namespace)
        and direction in each["spec"]["policyTypes"]
        and selects(each["spec"]["podSelector"], pod.labels)
    ]
    return not binding or any(
        (not rule.get("ports") or port in [listed["port"] for listed in rule["ports"]])
        and (not rule.get(side) or any(is_peer(peer, pod.namespace, other) for peer in rule[side]))
        for policy in binding
        for rule in policy[direction.lower()]
    )


def open_ways(*values):
    objects = documents(LEAST, CLUSTER, {"workload": AGENT}, *values)
    pods = {
        each["metadata"]["name"]: Pod("shop", each["spec"]["template"]["metadata"]["labels"])
        for each in objects
        if each["kind"] == "Deployment"
    } | {
        "agent in team": Pod("team", {"maf-agent": "maf"}),
        "agent in monitoring": Pod("monitoring", {"maf-agent": "maf"}),
        "prometheus": Pod("monitoring", {}),
        "tool": Pod("shop", {}),
        "dns": Pod("kube-system", {"k8s-app": "kube-dns"}),
        "redis": Pod("shop", {"app": "kernel-redis"}),
    }
    ports = [("maf", 8080), ("maf", 8081), ("tool", 8080), ("dns", 53), ("redis", 6379)]
    return {
        name: {
            f"{target}:{port}"
            for target, port in ports
            if lets(objects, source, "Egress", "to", pods[target], port)
            and lets(objects, pods[target], "Ingress", "from", source, port)
        }
        for name, source in pods.items()
    }


def test_an_agent_reaches_the_gateway_and_dns_alone():
    ways = open_ways({"networkPolicy": {"agentNamespaces": ["team"]}})
    assert ways["analyst"] == ways["agent in team"] == {"maf:8080", "dns:53"}
    assert ways["maf-worker"] == ways["maf-kernel"] == {"maf:8080", "dns:53", "redis:6379"}
    assert [name for name in ways if "maf:8081" in ways[name]] == ["prometheus"]
    assert "maf:8080" not in ways["tool"] | ways["agent in monitoring"]
    assert "tool:8080" in ways["maf"]


def test_wide_rules_still_keep_agents_from_the_admin_port():
    everywhere = [{"namespaceSelector": {}}]
    ways = open_ways(
        {"networkPolicy": {"adminFrom": everywhere, "agentEgress": [{"to": everywhere}]}}
    )
    assert "maf:8081" in ways["tool"]
    assert "tool:8080" in ways["analyst"]
    assert "maf:8081" not in ways["analyst"] | ways["maf-worker"] | ways["agent in monitoring"]


def test_with_nobody_listed_the_admin_port_is_closed():
    ways = open_ways({"networkPolicy": {"adminFrom": []}, "serviceMonitor": {"enabled": False}})
    assert not [name for name in ways if "maf:8081" in ways[name]]
