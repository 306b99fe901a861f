# deploy/make-env && docker compose up --build
name: maf

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-gateway: &gateway
  <<: *hardened
  build: {context: ., dockerfile: Dockerfile.gateway}
  tmpfs: [/tmp]

x-kernel: &kernel
  <<: *hardened
  build: {context: ., dockerfile: Dockerfile.kernel}
  tmpfs: [/tmp]
  mem_limit: 1g
  stop_grace_period: 30s
  volumes: [./deploy/compose/agents:/etc/maf:ro, kernel:/var/lib/maf, token:/run/maf:ro]
  depends_on:
    gateway: {condition: service_healthy}
    kernel-redis: {condition: service_healthy}
    token: {condition: service_healthy}

x-kernel-environment: &kernel-environment
  MAF_GATEWAY_URL: http://gateway:8080
  MAF_TOKEN_FILE: /run/maf/token
  MAF_KERNEL_SECRET: ${MAF_KERNEL_SECRET:?run deploy/make-env}
  MAF_STATE_STORE: redis://:${KERNEL_REDIS_PASSWORD:?run deploy/make-env}@kernel-redis:6379/0

x-redis: &redis
  <<: *hardened
  image: redis:8
  user: redis
  command:
    - sh
    - -c
    - exec redis-server --appendonly yes --maxmemory-policy noeviction --requirepass "$$REDISCLI_AUTH"
  healthcheck: {test: [CMD-SHELL, redis-cli ping | grep -q PONG], interval: 2s, retries: 30}

services:
  gateway:
    <<: *gateway
    environment:
      MAF_SECRET: ${MAF_SECRET:?run deploy/make-env}
      MAF_OLD_SECRETS: ${MAF_OLD_SECRETS:-}
      MAF_METRICS_TOKEN: ${MAF_METRICS_TOKEN:?run deploy/make-env}
      MAF_REDIS: redis://:${REDIS_PASSWORD:?run deploy/make-env}@redis:6379/0
      MAF_POSTGRES: postgresql://maf:${POSTGRES_PASSWORD:?run deploy/make-env}@postgres:5432/maf
      MODEL_URL: ${MODEL_URL:?run deploy/make-env}
      MODEL_KEY: ${MODEL_KEY:?run deploy/make-env}
      TASK_SERVICE_URL: http://kernel:8090
    volumes: [./deploy/compose/policy:/etc/maf:ro]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    networks: [outside, agents, stores]
    mem_limit: 2g
    stop_grace_period: 40s
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  # Renews the kernel's token, so that the kernel never holds the secret that signs it.
  token:
    <<: *gateway
    entrypoint: [tini, -g, --, sh, -ec]
    command:
      - |
        while true; do
          maf-gateway token --operator kernel --role orchestrator --ttl 24h > /run/maf/next
          mv /run/maf/next /run/maf/token
          sleep 600
        done
    environment:
      MAF_SECRET: ${MAF_SECRET:?run deploy/make-env}
    volumes: [token:/run/maf]
    network_mode: none
    healthcheck: {test: [CMD-SHELL, find /run/maf/token -mmin -15 | grep -q token], interval: 2s}

  # It takes tasks and runs no agent, since a published port needs a network with a way out.
  kernel:
    <<: *kernel
    command: [serve, --concurrency, "0"]
    environment:
      <<: *kernel-environment
      MAF_SERVICE_TOKEN: ${MAF_SERVICE_TOKEN:?run deploy/make-env}
      MAF_SERVICE_TOKENS: me=${MAF_SERVICE_TOKEN}
    ports: ["127.0.0.1:8090:8090"]
    networks: [outside, agents]

  worker:
    <<: *kernel
    command: [worker]
    environment: *kernel-environment
    networks: [agents]

  postgres:
    <<: *hardened
    image: postgres:18
    user: postgres
    environment:
      POSTGRES_USER: maf
      POSTGRES_DB: maf
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env}
    volumes: [postgres:/var/lib/postgresql]
    tmpfs: [/tmp, "/run/postgresql:mode=1777"]
    networks: [stores]
    # Over TCP, which the server that makes the database at first start does not listen on.
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, maf], interval: 2s, retries: 30}

  redis:
    <<: *redis
    environment: {REDISCLI_AUTH: "${REDIS_PASSWORD:?run deploy/make-env}"}
    volumes: [redis:/data]
    networks: [stores]

  # Apart from the gateway's, where an agent could reset its own limits.
  kernel-redis:
    <<: *redis
    environment: {REDISCLI_AUTH: "${KERNEL_REDIS_PASSWORD:?run deploy/make-env}"}
    volumes: [kernel-redis:/data]
    networks: [agents]

networks:
  outside: {}
  agents: {internal: true}
  stores: {internal: true}

volumes: {kernel: {}, kernel-redis: {}, postgres: {}, redis: {}, token: {}}
