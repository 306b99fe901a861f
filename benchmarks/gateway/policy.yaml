tools:
  - name: query_orders
    endpoint: ${env:TOOL_URL}/shops/{shop}/orders
    service: shop
    permission_level: 3
    input_schema: {shop: string, date_range: string, category: optional_string}
    output_schema: {order_count: integer, total_amount: float}
    rate_limit: {calls_per_minute: 10000000}
    headers: {Authorization: "Bearer ${env:TOOL_TOKEN}"}
  - name: save_report
    endpoint: ${env:TOOL_URL}/reports
    permission_level: 2
    input_schema: {shop: string, date_range: string}
    output_schema: {order_count: integer, total_amount: float}
    rate_limit: {calls_per_minute: 10000000}
    headers: {Authorization: "Bearer ${env:TOOL_TOKEN}"}

agents:
  - {name: analyst, level: L2, tools: [query_orders, save_report]}

policy:
  - rule: no_pii_out
    action: deny
    condition: {data_contains: [email, phone, id_card], tool_invokes_network: true}
  - rule: closed_shop
    action: deny
    condition: {when: "args.shop == 'closed'"}
