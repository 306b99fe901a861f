tools:
  - name: query_orders
    description: Count a shop's orders.
    endpoint: ${env:TOOL_URL}/orders
    permission_level: 3
    input_schema: {shop: string, date_range: string}
    rate_limit: {calls_per_minute: 10000000}

models:
  - name: instant
    base_url: ${env:MODEL_URL}/v1
    rate_limit: {calls_per_minute: 10000000}

agents:
  - {name: analyst, level: L2, tools: [query_orders], models: [instant]}
