tools:
  - name: pay
    endpoint: ${env:BANK_URL}/pay
    permission_level: 4
    input_schema: {n: integer}
    idempotency_key: required
    rate_limit: {calls_per_minute: 1000000}
    timeout_ms: 5000

agents:
  - {name: bot, level: 5, tools: [pay]}
