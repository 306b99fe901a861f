# yaml-language-server: $schema=../policy.schema.json
# One file or many: the gateway merges every YAML file in this folder.
tools:
  - name: query_orders
    description: Count and total a shop's orders in a date range.
    endpoint: http://orders.internal/shops/{shop}/orders # {shop} comes from the arguments
    method: GET # the other arguments go in the query
    permission_level: L1
    input_schema: {shop: string, date_range: string, category: optional_string}
    output_schema: {order_count: integer, total_amount: float}
    headers: {Authorization: "Bearer ${env:ORDERS_TOKEN}"} # no agent ever sees it
    rate_limit: {calls_per_minute: 30} # for each agent
    pii: rules # it returns no prose; for a tool that does, set a name model in pii.ner
    external: false

  - name: get_customer
    description: Look a customer up by number.
    endpoint: http://crm.internal/customers/{id}
    method: GET
    permission_level: L3
    domain: support
    input_schema: {id: integer}
    pii: rules
    pii_fields: {nickname: person} # a field that detection could not know about
    external: false

  - name: send_notice
    description: Email a notice to customers.
    endpoint: http://mail.internal/send
    permission_level: L4 # so it is mutating
    domain: support
    input_schema:
      type: object
      properties:
        to: {type: array, items: {type: string, format: email}, minItems: 1}
        text: {type: string, maxLength: 2000}
      required: [to, text]
      additionalProperties: false
    pii: rules
    requires: [get_customer] # must have succeeded in this task
    reveal: {to: email} # an agent can write to an address that it never saw
    impact: size(args.to)
    approval_threshold: 5 # an L4 agent needs approval from five recipients on
    approvers: [ana, li] # default: any approver
