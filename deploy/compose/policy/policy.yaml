# The gateway reloads this folder. Put your own tools here.
tools:
  - name: service_status
    description: Say whether the task service is up.
    endpoint: ${env:TASK_SERVICE_URL}/healthz
    method: GET
    permission_level: L1
    input_schema: {}
    external: false

models:
  - name: default
    provider_model: gpt-4o
    base_url: ${env:MODEL_URL}
    api_key: ${env:MODEL_KEY}

agents:
  - {name: assistant, level: L1, tools: [service_status], models: [default]}
