# yaml-language-server: $schema=../policy.schema.json
# Run with: maf-gateway test policies/starter. A running gateway ignores this section.
tests:
  - name: the reporter cannot look customers up
    agent: reporter
    tool: get_customer
    arguments: {id: 7}
    expect: deny

  - name: support sees no personal data
    agent: support
    tool: get_customer
    arguments: {id: 7}
    result: {nickname: Nita, email: ana@example.com, plan: gold} # what the tool would answer
    expect: allow
    hidden: [Nita, ana@example.com]

  - name: a notice needs a lookup first
    agent: campaigns
    tool: send_notice
    arguments: {to: [ana@example.com], text: Your order has shipped.}
    expect: ERR754

  - name: a person approves each notice of support
    agent: support
    earlier: &looked_up
      - {tool: get_customer, arguments: {id: 7}}
    tool: send_notice
    arguments: {to: [ana@example.com], text: Your order has shipped.}
    expect: hold

  - name: small batches add up to the threshold
    agent: campaigns
    earlier:
      - {tool: get_customer, arguments: {id: 7}}
      - {tool: send_notice, arguments: {to: [ana@example.com], text: Hello}, times: 4}
    tool: send_notice
    arguments: {to: [li@example.com], text: Hello}
    expect: hold

  - name: no card number goes out in a notice
    agent: campaigns
    earlier: *looked_up
    tool: send_notice
    arguments: {to: [ana@example.com], text: Your card is 4111 1111 1111 1111.}
    expect: deny
    rule: no_pii_out

  - name: nor does one go to a tool of your own
    agent: campaigns
    tool: query_orders
    arguments: {shop: main, date_range: today, category: 4111 1111 1111 1111}
    expect: deny
    rule: no_cards_out

  - name: a link is noted, and still sent
    agent: campaigns
    earlier: *looked_up
    tool: send_notice
    arguments: {to: [ana@example.com], text: "See https://shop.example/sale"}
    expect: allow
    rule: no_links_in_notices
