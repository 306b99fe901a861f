tools:
  - name: pay
    endpoint: ${env:BANK_URL}/pay
    permission_level: 4
    input_schema: {n: integer}
    idempotency_key: required
    rate_limit: {calls_per_minute: 1000000}
    timeout_ms: 5000
    rollback: {tool: refund, arguments: {n: args.n}}
  - {name: refund, endpoint: "${env:BANK_URL}/refund", permission_level: 4, timeout_ms: 5000}
  - name: tip
    endpoint: ${env:BANK_URL}/tip
    permission_level: 4
    input_schema: {n: integer}
    timeout_ms: 5000
  - name: wire
    endpoint: ${env:BANK_URL}/wire
    permission_level: 4
    approval: always
    timeout_ms: 5000
  - name: transfer
    endpoint: ${env:BANK_URL}/transfer
    permission_level: 4
    approval: always
    after_approval: run
    timeout_ms: 5000

agents:
  # The test injects the faults, so they must not demote it.
  - name: bot
    level: 5
    tools: [pay, tip, wire, transfer]
    autonomy: {bad_in_a_row: 1000, min_success_rate: 0, max_refusal_rate: 1, max_tool_error_rate: 1}

approvals: {max_pending: 200}
