# Values for replicas on shared stores, with metrics, the task service and workers.
stores:
  redis: {name: maf-stores, key: redis}
  postgres: {name: maf-stores, key: postgres}

gateway:
  replicas: 2
  maxReplicas: 10
  credentials: [crm]

networkPolicy:
  adminFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

serviceMonitor:
  enabled: true

kernel:
  enabled: true
  workers: 2
  redis: {name: kernel-stores, key: redis}
  egress:
    - to: [{podSelector: {matchLabels: {app: kernel-redis}}}]
      ports: [{port: 6379}]
