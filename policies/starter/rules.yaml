# yaml-language-server: $schema=../policy.schema.json
policy:
  - rule: no_pii_out
    description: Personal data leaves in no argument but those that `reveal` lists.
    action: deny
    effect: block_and_alert
    condition: {data_contains: [email, phone, id_card, credit_card], tool_invokes_network: true}

  - rule: no_cards_out
    description: No call carries a card number or a secret, even to a recipient whom the user named.
    action: deny
    effect: block_and_alert
    condition: {data_contains: [credit_card, secret]}

  - rule: no_links_in_notices
    description: On trial. The audit shows what it would have denied.
    action: deny
    mode: shadow
    condition: {tool: send_notice, when: "args.text.contains('://')"}
