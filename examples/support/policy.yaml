# `maf policy assistant.py` printed the tools. Their levels were then set, and their schemas shortened.
tools:
  - name: my_account
    description: The user's contact details, and their orders with what each cost.
    runs_in: client
    permission_level: L2
    input_schema: {type: object, additionalProperties: false}
  - name: refund
    description: Refund one of the user's orders.
    runs_in: client
    permission_level: L4
    input_schema: {order: string}

models:
  - {name: gpt-4o, base_url: "https://api.openai.com/v1", api_key: "${env:OPENAI_API_KEY}"}

agents:
  - {name: support, level: L2, tools: [my_account, refund], models: [gpt-4o]}
