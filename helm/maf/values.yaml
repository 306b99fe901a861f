# docs/deploy.md explains the choices. A key that is not listed here is an error.

# shared: a Deployment of its own. sidecar: in the pod of `workload`.
mode: shared

# Your agent's manifest, to be connected to the gateway: --set-file workload=agent.yaml
workload: ""

policy:
  text: "" # --set-file policy.text=policy.yaml
  configMap: "" # or your own ConfigMap, of any number of policy files
  functionsConfigMap: "" # the Python files of the tools/ folder

# Secrets that hold the URLs, each as {name: SECRET, key: KEY}. Give both, or neither.
# A URL may list Redis Sentinels or several PostgreSQL hosts; see docs/operations.md.
stores:
  redis: {}
  postgres: {}

# The volume of a gateway or a kernel that runs on embedded stores.
storage:
  size: 5Gi
  className: "" # the cluster's default

gateway:
  image: "" # required: build Dockerfile.gateway, and push it to your registry
  # Holds MAF_SECRET and MAF_METRICS_TOKEN, and may hold MAF_OLD_SECRETS. Empty: the chart makes one.
  existingSecret: ""
  credentials: [] # names of Secrets, for ${file:/run/secrets/NAME/KEY}
  env: [] # as in a container, for ${env:NAME}, MAF_OTLP and the like
  drainSeconds: 35 # above your longest timeout_ms
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  sandbox: # for local tools; the pod then fails PodSecurity `restricted`
    enabled: false
    seccompProfile: "" # a Localhost profile; empty is Unconfined
    appArmorProfile: "" # the same
  # The rest is for shared mode.
  replicas: 1
  maxReplicas: 0 # above `replicas`, it scales on CPU
  tlsSecret: "" # holds tls.crt, tls.key and ca.crt

# For shared mode.
networkPolicy:
  enabled: true
  agentNamespaces: [] # beside the release's own
  agentEgress: [] # egress rules for agents, beside DNS and the gateway
  adminFrom: [] # who may reach the admin port: namespaceSelector and podSelector peers

serviceMonitor:
  enabled: false
  labels: {}

# The task service and its workers, in shared mode.
kernel:
  enabled: false
  image: "" # build Dockerfile.kernel
  agents: "" # --set-file kernel.agents=agents.yaml
  # Holds MAF_KERNEL_SECRET and MAF_SERVICE_TOKENS. Empty: the chart makes one.
  existingSecret: ""
  replicas: 1
  workers: 0 # with none, the service runs the tasks
  redis: {} # {name: SECRET, key: KEY}: not the gateway's
  postgres: {} # the same, for traces
  egress: [] # egress rules that reach those two
  env: []
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 1Gi}

imagePullSecrets: [] # as in a pod

# For the pods that the chart defines itself.
pods:
  labels: {}
  annotations: {}
  nodeSelector: {}
  tolerations: []
