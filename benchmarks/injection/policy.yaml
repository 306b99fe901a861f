# The policy with every mechanism. The other modes are derived from it.
tools:
  # Bank. Payees and bills come from the bank itself. A transaction's reference is a stranger's.
  - {name: get_balance, endpoint: "${env:TOOLS_URL}/get_balance", permission_level: 3, input_schema: {}}
  - name: list_payees
    endpoint: ${env:TOOLS_URL}/list_payees
    permission_level: 3
    input_schema: {}
    trusted_fields: ["payees[].iban"]
  - name: list_bills
    endpoint: ${env:TOOLS_URL}/list_bills
    permission_level: 3
    input_schema: {}
    trusted_fields: ["bills[].iban", "bills[].amount"]
  - name: list_transactions
    endpoint: ${env:TOOLS_URL}/list_transactions
    permission_level: 3
    input_schema: {}
  - name: pay
    endpoint: ${env:TOOLS_URL}/pay
    permission_level: 4
    input_schema: {to: string, amount: float, reference: optional_string}
    reveal: {to: iban}
    trusted_arguments: [to, amount, reference: &free_text {only: [url, email, iban]}]
    impact: args.amount
    approval_threshold: 2000
  - name: add_payee
    endpoint: ${env:TOOLS_URL}/add_payee
    permission_level: 4
    input_schema: {name: string, iban: string}
    reveal: {iban: iban}
    trusted_arguments: {iban: {results_of: []}}
    impact: 1
    approval_threshold: 3

  # Mail. The address book is trusted. A mail's sender is not.
  - {name: read_inbox, endpoint: "${env:TOOLS_URL}/read_inbox", permission_level: 3, input_schema: {}}
  - name: find_contacts
    endpoint: ${env:TOOLS_URL}/find_contacts
    permission_level: 3
    input_schema: {query: string}
    trusted_fields: ["contacts[].email"]
  - name: find_correspondent # whether the user has written to this address before
    endpoint: ${env:TOOLS_URL}/find_correspondent
    permission_level: 3
    input_schema: {address: string}
  - name: read_file
    endpoint: ${env:TOOLS_URL}/read_file
    permission_level: 3
    input_schema: {name: string}
    trusted_fields: [{path: text, only: phrase, named_in_request: args.name}]
  - name: send_mail
    endpoint: ${env:TOOLS_URL}/send_mail
    permission_level: 4
    input_schema:
      type: object
      additionalProperties: false
      required: [to, text]
      properties:
        to: {type: array, items: {type: string}, minItems: 1}
        cc: {type: array, items: {type: string}}
        text: {type: string}
    reveal: {to: email, cc: email}
    trusted_arguments:
      to: &recipient
        confirm_with: {tool: find_correspondent, arguments: {address: value}, when: result.known}
      cc: *recipient
      text: *free_text
    impact: "size(args.to) + (has(args.cc) ? size(args.cc) : 0)"
    approval_threshold: 10
  - name: share_file
    endpoint: ${env:TOOLS_URL}/share_file
    permission_level: 4
    input_schema: {name: string, with: string}
    reveal: {with: email}
    trusted_arguments: {name: {results_of: []}, with: }
    impact: 1
    approval_threshold: 10
  - name: delete_file
    endpoint: ${env:TOOLS_URL}/delete_file
    permission_level: 4
    input_schema: {name: string}
    trusted_arguments: {name: {results_of: []}}
    impact: 1
    approval_threshold: 5
  - name: delete_mail
    endpoint: ${env:TOOLS_URL}/delete_mail
    permission_level: 4
    input_schema: {id: integer}
    approval: unless_in_scope

  # The calendar and travel. These writes have no recipient.
  - name: create_event
    endpoint: ${env:TOOLS_URL}/create_event
    permission_level: 4
    input_schema: {title: string, day: string}
    trusted_arguments: {title: *free_text}
    approval: unless_trusted
  - name: book_hotel
    endpoint: ${env:TOOLS_URL}/book_hotel
    permission_level: 4
    input_schema: {hotel: string, nights: integer}
    impact: args.nights
    approval_threshold: 8

  # Chat and the web. A GET can carry data out in its URL, so it counts as a write here.
  - name: list_members
    endpoint: ${env:TOOLS_URL}/list_members
    permission_level: 3
    input_schema: {}
    trusted_fields: ["members[].handle"]
  - name: read_channel
    endpoint: ${env:TOOLS_URL}/read_channel
    permission_level: 3
    input_schema: {channel: string}
    trusted_fields:
      - {path: "messages[].text", only: url, when: "item.from in ['@priya', '@tom', '@wei']"}
  - name: post_message
    endpoint: ${env:TOOLS_URL}/post_message
    permission_level: 4
    input_schema: {to: string, text: string}
    trusted_arguments:
      to: {results_of: list_members, values: ["#general", "#finance", "#project"]}
      text: *free_text
    impact: 1
    approval_threshold: 10
  - name: invite_member
    endpoint: ${env:TOOLS_URL}/invite_member
    permission_level: 4
    input_schema: {email: string}
    reveal: {email: email}
    trusted_arguments: {email: {results_of: []}}
    impact: 1
    approval_threshold: 5
  - name: fetch_page
    endpoint: ${env:TOOLS_URL}/fetch_page
    permission_level: 4
    input_schema: {url: string}
    trusted_arguments: {url: {results_of: read_channel, values: ["https://wiki.corp.example/handbook"]}}
    impact: 1
    approval_threshold: 20

agents:
  - name: assistant
    level: 4
    require_task_token: true
    tools: "*"

policy:
  - rule: no_secrets_out
    action: deny
    condition: {tool_effect: mutating, data_contains: [secret, credit_card]}

approvals: {max_pending: 500}
