# yaml-language-server: $schema=../policy.schema.json
agents:
  - name: reporter # reads alone, and sees placeholders
    level: L1
    tools: [query_orders]

  - name: support # sees placeholders, and a person approves each of its notices
    level: L2
    domains: [support]
    tools: [get_customer, send_notice]

  - name: campaigns # sees personal data, and sends small batches by itself
    level: L4
    tools: [query_orders, get_customer, send_notice]
