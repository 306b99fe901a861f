# yaml-language-server: $schema=../policy.schema.json
tests:
  - name: it scales by itself
    agent: autoscaler
    tool: scale_service
    arguments: {name: web, replicas: 6}
    results: {get_service: {replicas: 3}} # for the snapshot
    expect: allow

  - name: the ledger is not its to scale
    agent: autoscaler
    tool: scale_service
    arguments: {name: ledger-eu, replicas: 6}
    expect: hold
    rule: ledger_needs_a_person

  - name: a delete waits for a person
    agent: autoscaler
    tool: delete_service
    arguments: {name: web}
    expect: hold

  - name: three refusals in a row end its autonomy
    agent: autoscaler
    earlier:
      - {tool: scale_service, arguments: {name: web, replicas: 0}, times: 3, expect: deny}
    tool: scale_service
    arguments: {name: web, replicas: 6}
    expect: hold

  - name: it hands no password on
    agent: autoscaler
    target: status_page
    payload: "Log in with password: c0rrect-h0rse-9"
    expect: deny
    rule: no_secrets_in_hand_offs
