"""A Kubernetes API server on loopback, with the controllers that make pods. No pod runs."""

import json
import secrets
import subprocess
import time
from contextlib import ExitStack, contextmanager

import trustme

from testbed.servers import free_port
from tests.deploy import chart
from tests.deploy.chart import program

_CONTROLLERS = "deployment,replicaset,serviceaccount,root-ca-cert-publisher,garbagecollector"
# Stands in for the Prometheus operator's definition, and checks none of its fields.
_SERVICE_MONITOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def until(check, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        try:
            if found := check():
                return found
        except chart.Refused:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline + 5, "it never came true"
        time.sleep(0.3)


class Cluster:
    def __init__(self, folder):
        self.folder, self.kubeconfig = folder, folder / "kubeconfig"
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"

    def kubectl(self, *words, stdin=None):
        own = ("--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache")
        done = subprocess.run(
            [program("kubectl"), *own, *words], input=stdin, capture_output=True, text=True
        )
        if done.returncode:
            raise chart.Refused(done.stderr)
        return done.stdout.strip()

    def get(self, namespace, kinds, *options):
        return json.loads(self.kubectl("get", kinds, "-n", namespace, "-o", "json", *options))[
            "items"
        ]

    def helm(self, *words, values=()):
        return chart.helm(*words, values=values, kubeconfig=self.kubeconfig)

    def namespace(self, name, level="restricted"):
        self.kubectl("create", "namespace", name)
        self.kubectl("label", "namespace", name, f"pod-security.kubernetes.io/enforce={level}")
        return name

    def write_credentials(self):
        authority, token = trustme.CA(), secrets.token_hex(16)
        authority.cert_pem.write_to_path(self.folder / "ca.crt")
        leaf = authority.issue_cert("127.0.0.1")
        leaf.private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        authority.private_key_pem.write_to_path(self.folder / "accounts.key")
        (self.folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
        server = {"server": self.url, "certificate-authority": str(self.folder / "ca.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "own", "cluster": server}],
            "users": [{"name": "own", "user": {"token": token}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))


@contextmanager
def running(folder):
    cluster = Cluster(folder)
    cluster.write_credentials()
    with ExitStack() as stack:

        def start(name, **options):
            flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            process = subprocess.Popen([program(name), *flags], cwd=folder, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)

        etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        start(
            "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=cluster.port,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="192.0.2.0/24",
            tls_cert_file="server.pem",
            tls_private_key_file="server.pem",
            token_auth_file="tokens",
            authorization_mode="RBAC",
            service_account_issuer="https://kubernetes.default.svc.cluster.local",
            service_account_key_file="accounts.key",
            service_account_signing_key_file="accounts.key",
        )
        until(lambda: cluster.kubectl("get", "--raw", "/readyz"))
        start(
            "kube-controller-manager",
            kubeconfig=cluster.kubeconfig,
            controllers=_CONTROLLERS,
            root_ca_file="ca.crt",
            secure_port=0,
            leader_elect="false",
        )
        cluster.kubectl("apply", "-f", "-", stdin=_SERVICE_MONITOR)
        yield cluster
