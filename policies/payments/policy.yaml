# yaml-language-server: $schema=../policy.schema.json
# An agent that pays bills. It reads mail, which anyone can write, so mail never picks a payee.
tools:
  - name: read_inbox
    description: Read the newest mails.
    endpoint: http://mail.internal/inbox
    method: GET
    permission_level: L3
    input_schema: {}
    external: false

  - name: list_payees
    description: List the saved payees.
    endpoint: http://bank.internal/payees
    method: GET
    permission_level: L3
    input_schema: {}
    trusted_fields: ["payees[].iban"] # not their notes, which a payee may have written
    external: false

  - name: add_payee
    description: Save a payee.
    endpoint: http://bank.internal/payees
    permission_level: L4
    input_schema: {name: string, iban: string}
    approval: always # whatever is saved here is trusted from then on
    approvals_required: 2
    external: false

  - name: pay
    description: Pay an account.
    endpoint: http://bank.internal/payments
    permission_level: L4
    input_schema: {to: string, amount: float, reference: optional_string}
    headers: {Authorization: "Bearer ${env:BANK_TOKEN}"}
    idempotency_key: required
    reveal: {to: iban}
    trusted_arguments: [to] # from the user's request or from list_payees; else a person decides
    impact: args.amount
    approval_threshold: 1000 # over the whole task, so small payments add up
    rate_limit: {calls_per_hour: 60}

agents:
  - name: bill_payer
    level: L4
    tools: [read_inbox, list_payees, add_payee, pay]
    require_task_token: true # it cannot start afresh by making up a task

policy:
  - rule: hard_ceiling
    description: Not even with an approval.
    action: deny
    effect: block_and_alert
    condition: {tool: pay, when: "args.amount > 50000"}

  - rule: no_pii_in_references
    description: A payee reads the reference. The account in `to` is exempt, through `reveal`.
    action: deny
    condition: {tool: pay, data_contains: [iban, credit_card, id_card, secret]}
