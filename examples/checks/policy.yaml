# Try it with: PYTHONPATH=examples/checks maf-gateway test examples/checks
tools:
  - name: refund
    endpoint: http://127.0.0.1:9000/refunds
    permission_level: L2
    input_schema: {account: string, amount: integer}
    pii: rules

agents:
  - {name: support, level: L2, tools: [refund]}

checks:
  - name: refund_limits
    function: refund_limits:check_refund
    condition: {tool: refund}

tests:
  - {name: small, agent: support, tool: refund, arguments: {account: A-1, amount: 20}, expect: allow}
  - {name: large, agent: support, tool: refund, arguments: {account: A-1, amount: 900}, expect: hold}
  - name: closed
    agent: support
    tool: refund
    arguments: {account: A-17, amount: 20}
    expect: deny
    rule: refund_limits
