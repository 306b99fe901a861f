tools:
  - name: query_orders
    endpoint: ${env:TOOL_URL}/shops/{shop}/orders
    permission_level: 3
    input_schema: {shop: string, date_range: string}
  - {name: hung, endpoint: "${env:NOISE_URL}/hung", permission_level: 1, timeout_ms: 120000}
  - {name: second, endpoint: "${env:NOISE_URL}/small", permission_level: 1, requires: [hung]}
  - {name: withheld, endpoint: "${env:NOISE_URL}/small", permission_level: 1}
  - {name: small, endpoint: "${env:NOISE_URL}/small", permission_level: 1}
  - {name: filtered, endpoint: "${env:NOISE_URL}/small", permission_level: 1}
  - {name: strict, endpoint: "${env:NOISE_URL}/small", permission_level: 1, input_schema: {n: integer}}
  - {name: rows, endpoint: "${env:NOISE_URL}/rows", permission_level: 1}
  - {name: objects, endpoint: "${env:NOISE_URL}/objects", permission_level: 1}
  - {name: blob, endpoint: "${env:NOISE_URL}/blob", permission_level: 1, pii: "off"}
  - {name: events, endpoint: "${env:NOISE_URL}/events", permission_level: 1, timeout_ms: 120000}
  - {name: export, endpoint: "${env:NOISE_URL}/emails/640000", permission_level: 2}
  - {name: contacts, endpoint: "${env:NOISE_URL}/emails/80000", permission_level: 1}
  - {name: save, endpoint: "${env:NOISE_URL}/small", permission_level: 2}
  - {name: sleep, command: [sleep, "60"], permission_level: 1, timeout_ms: 60000}
  - {name: today, command: [date], permission_level: 1}

agents:
  - {name: analyst, level: 2, tools: [query_orders, today]}
  - name: noisy
    level: 2
    tools: [hung, second, small, filtered, strict, rows, objects, blob, events, export, contacts, save, sleep]

policy:
  - rule: too_many
    action: deny
    condition: {tool: filtered, when: "size(args.items.filter(i, i.p > 0)) > 50"}
