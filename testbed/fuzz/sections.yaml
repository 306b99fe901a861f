# Every section of a policy, to be changed by the fuzzer. It is loaded and never served.
version: 1
tools:
  - name: find
    service: shop
    endpoint: https://shop.example/v1/items/{id}.{kind}?v={code}
    route: /items/{kind}/x{id}
    method: GET
    permission_level: L1
    headers: {X-Key: "${env:KEY}"}
    query: {api_key: written-out}
    oauth: {token_url: "https://login.example/t", client_id: a, client_secret: "${file:s}"}
    arguments: {tenant: {in: header, name: X-Tenant}, ids: {in: query, separator: ","}}
    rate_limit: {calls_per_minute: 5}
    pii_fields: {"rows[].who": person, args.code: exempt}
    input_schema:
      type: object
      $defs: {count: {type: integer, maximum: 50}}
      properties:
        id: {$ref: "#/$defs/count"}
        kind: {enum: [pdf]}
        code: {type: string, pattern: "^a"}
        tenant: {type: string}
        ids: {type: array, items: {type: integer}}
    output_schema: {type: object}
  - {name: count, command: [wc, -w], permission_level: 1, sandbox: {hosts: [a.example]}}
  - {name: remote, permission_level: 3, mcp: {server: crm, tool: a, pin: "sha256:0"}}
  - name: both
    permission_level: 1
    steps: [{id: first, tool: find, arguments: {id: args.id, kind: "'pdf'", code: "'a'"}}]
mcp_servers: [{name: crm, url: "https://crm.example/mcp"}]
models: [{name: m, base_url: "https://model.example/v1", api_key: k}]
identity:
  - {issuer: "https://login.example", audience: maf, map: [{claims: {sub: a}, agent: bot}]}
webhooks: [{name: w, url: "https://hooks.example/a", format: slack}]
agents:
  - {name: bot, level: 2, tools: [find, count, remote, both], models: m, max_calls_per_task: 9}
policy:
  - {rule: big, action: deny, condition: {tool: find, when: "args.id > 9 && args.code.matches('a')"}}
  - {rule: mail, action: deny, stage: message, condition: {data_contains: staff}}
pii: {patterns: [{type: staff, regex: "S-[0-9]{6}"}], allow: [a@b.example], masks: {phone: partial}}
task: {max_calls: 50, ttl_s: 60}
approvals: {ttl_s: 60}
limits: {max_depth: 32}
audit: {retention_days: 1, max_body_bytes: 100}
tests:
  - name: reads
    agent: bot
    tool: find
    arguments: {id: 1, kind: pdf, code: a, ids: [1]}
    result: {rows: [{who: Ana}]}
    hidden: Ana
    request: {text: Find it}
    earlier: [{tool: count, times: 2}, {tool: both, arguments: {id: 1}, results: {find: {}}}]
    expect: allow
  - {name: hands on, agent: bot, target: bot, payload: {a: S-123456}, expect: deny, rule: mail}
