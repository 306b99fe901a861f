# The stored approvals are bound to these tools' entries, so an edit here voids them.
version: 1

tools:
  - name: get_customer
    endpoint: http://127.0.0.1:9471/customers/{id}
    method: GET
    permission_level: L3
    input_schema: {id: integer}
    trusted_fields: [iban]
  - {name: notify, endpoint: "http://127.0.0.1:9471/notify", permission_level: L2, reveal: {to: email}}
  - {name: ship, endpoint: "http://127.0.0.1:9471/ship", permission_level: L2, requires: get_customer}
  - name: reserve
    endpoint: http://127.0.0.1:9471/reserve
    permission_level: L2
    max_result_bytes: 1000
    circuit: {failures: 100}
  - {name: credit, endpoint: "http://127.0.0.1:9471/credit", permission_level: L4}
  - name: pay
    endpoint: http://127.0.0.1:9471/pay
    permission_level: L4
    input_schema: {to: string, amount: float}
    impact: args.amount
    approval_threshold: 100
    trusted_arguments: [to]
  - name: wire
    description: Send money abroad.
    endpoint: http://127.0.0.1:9471/wire/{account}?channel=swift
    service: bank
    route: /wire/{account}
    method: PUT
    permission_level: 5
    effect: mutating
    domain: finance
    external: false
    input_schema:
      type: object
      properties: {account: {type: string}, amount: {type: number}, memo: {type: string}}
      required: [account, amount]
      additionalProperties: false
    output_schema: {done: boolean}
    arguments: {memo: {in: header, name: X-Memo}}
    body: form
    headers: {X-Client: maf}
    query: {version: 2}
    timeout_ms: 20000
    rate_limit: {calls_per_minute: 50}
    total_rate_limit: {calls_per_hour: 500}
    max_concurrency: 4
    circuit: {failures: 3, cooldown_s: 5}
    idempotency_key: required
    approval: always
    approvers: [ana, li]
    approvals_required: 2
    impact: args.amount
    pii: rules
    pii_fields: {args.memo: exempt}
    trusted_arguments: {account: {values: [A1], otherwise: deny}}
    snapshot: {tool: get_price, arguments: {sku: args.account}}
    rollback: {tool: credit, arguments: {amount: args.amount}}
  - name: refund
    permission_level: L4
    approval: always
    input_schema: {order: integer}
    steps:
      - {tool: reserve, arguments: {order: args.order}}
      - {tool: credit, arguments: {order: args.order}}
  - {name: get_price, endpoint: "http://127.0.0.1:9471/price", method: GET, permission_level: L1}
  - name: set_price
    endpoint: http://127.0.0.1:9471/set-price
    permission_level: L4
    input_schema: {sku: string, price: integer}
    snapshot: {tool: get_price, arguments: {sku: args.sku}}
    rollback: {tool: set_price, arguments: {sku: args.sku, price: snapshot.price}}
  - {name: feed, endpoint: "http://127.0.0.1:9471/feed", service: news, method: GET, permission_level: L1}
  - {name: retired, endpoint: "http://127.0.0.1:9471/retired", permission_level: L1}
  - name: broken
    endpoint: http://127.0.0.1:9471/broken
    permission_level: L1
    circuit: {failures: 1, cooldown_s: 3600}
  - name: rationed
    endpoint: http://127.0.0.1:9471/rationed
    permission_level: L1
    rate_limit: {calls_per_day: 1}
  - {name: jot, permission_level: L4, command: [tee, -a, notes], sandbox: {cpu_s: 5}}
  - {name: read_notes, permission_level: L1, command: [cat, notes]}
  - {name: add_vat, permission_level: L1, approval: always}
  - name: merge
    permission_level: L4
    mcp: {server: crm, tool: merge, pin: "sha256:05623f2f2ba3e7687c12f485f6d48864d2b7017906ce58edb4a3c96d274f9755"}
    input_schema: {type: object, properties: {id: {type: integer}}}

mcp_servers:
  - {name: crm, url: "http://127.0.0.1:9471/mcp"}

models:
  - {name: small, base_url: "http://127.0.0.1:9471/v1"}

agents:
  - name: clerk
    level: L2
    domains: [finance]
    tools: [get_customer, notify, ship, reserve, credit, wire, refund, feed, retired, broken, rationed, jot, add_vat, merge]
  - {name: banker, level: L4, tools: [get_customer, pay]}
  - {name: pricer, level: L5, tools: [set_price, jot, read_notes]}
  - {name: demoted, level: L5, tools: [credit], autonomy: {bad_in_a_row: 2}}
  - {name: shaky, level: L5, tools: [credit], autonomy: {bad_in_a_row: 2}}
  - {name: restored, level: L5, tools: [credit], autonomy: {bad_in_a_row: 2}}
  - {name: stopped, level: L1, tools: [get_price]}
  - {name: thrifty, level: L1, tools: [get_price], max_calls_per_task: 2}
  - {name: talker, level: L1, models: [small], max_tokens_per_task: 1000}

  - name: concierge
    level: L2
    tools: [get_customer]
    system_prompt: Answer questions about customers.
    memory: true
    model:
      provider: scripted
      replies: [{tool: get_customer, arguments: {id: 7}}, Customer 7 is on the gold plan.]
  - name: drafter
    level: L2
    tools: [reserve]
    shares: {voucher: [cashier, archivist]}
    model:
      provider: scripted
      replies: [{tool: reserve, arguments: {order: 90}}, '{"voucher": "spring-sale"}']
  - name: cashier
    level: L2
    tools: [credit]
    model:
      provider: scripted
      replies: [{tool: credit, arguments: {order: 90}}, Paid.]
  - name: optimist
    level: L2
    task_type: default
    model: {provider: scripted, replies: ['{"verdict": "accept"}']}
  - name: pessimist
    level: L2
    task_type: default
    model: {provider: scripted, replies: ['{"verdict": "reject"}']}
  - {name: archivist, level: L2, needs: [voucher], model: {provider: scripted, replies: [Filed.]}}

workflows:
  - {name: payout, pipeline: [drafter, cashier, archivist]}
  - {name: review, router: [optimist, pessimist], agree_on: [verdict]}

policy:
  - rule: no_cards_in_notices
    action: deny
    effect: block_and_alert
    condition: {tool: notify, data_contains: credit_card}
  - {rule: watch_shipping, action: deny, mode: shadow, condition: {tool: ship}}

webhooks:
  - name: siem
    url: http://127.0.0.1:9471/webhook
    secret: whsec_dGhlIHdlYmhvb2sgc2VjcmV0IG9mIHRoZSB0ZXN0cw==
    events: [agent.demoted, call.blocked, outcome.unknown]
