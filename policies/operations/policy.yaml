# yaml-language-server: $schema=../policy.schema.json
# An L5 agent that scales services by itself. Each change can be undone, and a breaker watches it.
tools:
  - name: get_service
    description: Read a service's size and health.
    endpoint: http://platform.internal/services/{name}
    method: GET
    permission_level: L1
    input_schema: {name: string}
    output_schema: {replicas: integer}
    pii: rules # it returns no prose, so it needs no name model
    external: false

  - name: scale_service
    description: Set a service's number of replicas.
    endpoint: http://platform.internal/services/{name}
    method: PUT
    permission_level: L5
    input_schema: {name: string, replicas: integer}
    idempotent: true
    snapshot: {tool: get_service, arguments: {name: args.name}} # read before each change
    rollback: {tool: scale_service, arguments: {name: args.name, replicas: snapshot.replicas}}
    external: false

  - name: delete_service
    description: Delete a service for good.
    endpoint: http://platform.internal/services/{name}
    method: DELETE
    permission_level: L5
    input_schema: {name: string}
    approval: always # it has no rollback
    external: false

agents:
  - name: autoscaler
    level: L5
    tools: [get_service, scale_service, delete_service]
    autonomy: {bad_in_a_row: 3, lapses_after_days: 90} # then it is L4 until an operator restores it

  - name: status_page
    level: L1
    tools: [get_service]

policy:
  - rule: never_to_zero
    action: deny
    condition: {tool: scale_service, when: "args.replicas < 1"}

  - rule: ledger_needs_a_person
    action: require_approval
    condition: {tool_effect: mutating, when: "args.name.startsWith('ledger')"}

  - rule: no_secrets_in_hand_offs
    stage: message
    action: deny
    condition: {data_contains: secret}
