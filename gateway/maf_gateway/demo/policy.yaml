tools:
  - name: query_orders
    description: Count and total a shop's orders.
    endpoint: ${env:SHOP_URL}/shops/{shop}/orders
    method: GET
    permission_level: L1
    input_schema: {shop: string, date_range: optional_string}
    output_schema: {order_count: integer, total_amount: float}
    rate_limit: {calls_per_minute: 3}
    external: false

  - name: get_customer
    description: Look a customer up.
    endpoint: ${env:SHOP_URL}/customers/{id}
    method: GET
    permission_level: L3
    input_schema: {id: integer}
    headers: {Authorization: "Bearer ${env:SHOP_TOKEN}"}
    external: false

  - name: open_ticket
    description: Open a support ticket, with an address to reply to.
    endpoint: ${env:SHOP_URL}/tickets
    permission_level: L2
    input_schema: {subject: string, reply_to: string}
    reveal: {reply_to: email}
    requires: [get_customer]

  - name: web_search
    description: Search the public web.
    endpoint: ${env:SHOP_URL}/search
    method: GET
    permission_level: L1
    input_schema: {q: string}

  - name: refund
    description: Refund an order.
    endpoint: ${env:SHOP_URL}/refunds
    permission_level: L4
    input_schema: {order: string, amount: float}
    impact: args.amount
    approval_threshold: 100
    external: false

  - name: get_audience
    description: Fetch the next batch of a campaign's audience.
    endpoint: ${env:SHOP_URL}/audience
    method: GET
    permission_level: L1
    output_schema: {size: integer}
    external: false

  - name: send_campaign
    description: Queue a campaign for one batch.
    endpoint: ${env:SHOP_URL}/mailings
    permission_level: L5
    input_schema: {batch: integer}
    rollback: {tool: cancel_mailing, arguments: {id: result.mailing}}

  - name: cancel_mailing
    endpoint: ${env:SHOP_URL}/mailings/{id}
    method: DELETE
    permission_level: L5

agents:
  - name: support
    level: L2
    tools: [query_orders, get_customer, open_ticket, web_search]
  - name: finance
    level: L4
    tools: [get_customer, refund]
  - name: marketing
    level: L5
    tools: [get_audience, send_campaign]
    autonomy: {bad_in_a_row: 3} # the default is 8

policy:
  - rule: no_pii_out
    action: deny
    condition: {data_contains: [email, phone, id_card, credit_card], tool_invokes_network: true}
    effect: block_and_alert
