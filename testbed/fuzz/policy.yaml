# $MOCK is the harness's own server. No circuit opens, so that every input is read.
tools:
  - name: find
    service: shop
    endpoint: $MOCK/items?v={code}
    method: GET
    permission_level: 1
    circuit: {failures: 1000000000}
    query: {api_key: planted-key-of-the-harness}
    arguments: {tenant: {in: header, name: X-Tenant}, ids: {in: query, separator: ","}}
    input_schema:
      type: object
      $defs: {count: {type: integer, maximum: 50}}
      properties:
        limit: {$ref: "#/$defs/count"}
        code: {type: string, pattern: "^[^!]*$"}
        open: {type: [boolean, "null"]}
        tags: {type: array, items: {type: number, multipleOf: 0.5}, uniqueItems: true}
        ids: {type: array, items: {type: integer}}
        filter: {anyOf: [{type: object}, {enum: [1, all]}]}
        tenant: {type: string, x-mcp-header: Tenant}
  - &open
    name: note
    service: shop
    endpoint: $MOCK/notes
    permission_level: 1
    circuit: {failures: 1000000000}
  - {<<: *open, name: file, endpoint: "$MOCK/files/{id}.{kind}", method: GET}
  - {<<: *open, name: get, endpoint: "$MOCK/items/{id}", method: GET}
  - {<<: *open, name: text, endpoint: $MOCK/text, body: text}
  - {<<: *open, name: upload, endpoint: $MOCK/upload, pii: "off"}
  - <<: *open
    name: save
    endpoint: $MOCK/items/{id}
    method: PUT
    permission_level: 2
    effect: stateful
    reveal: {to: email}
    input_schema: {id: integer, price: float, to: optional_string}
  - <<: *open
    name: search
    endpoint: $MOCK/search
    input_schema:
      type: object
      oneOf:
        - properties: {op: {const: and}, of: {$ref: "#"}}
        - properties: {op: {const: or}, of: {$ref: "#"}}
      properties: {words: {items: {type: string}}}
  - name: remote
    permission_level: 1
    circuit: {failures: 1000000000}
    mcp: {server: crm, tool: remote, pin: $PIN}
mcp_servers:
  - {name: crm, url: $MOCK/mcp}
models:
  - {name: hosted, base_url: $MOCK/v1, circuit: {failures: 1000000000}}
agents:
  - name: bot
    level: 2
    tools: [find, note, file, get, text, upload, save, search, remote]
    models: hosted
policy:
  - {rule: dear, action: deny, condition: {tool: save, when: args.price > 1000}}
identity:
  - issuer: $MOCK/login
    audience: maf
    jwks_file: keys.json
    map: [{claims: {sub: bot, pod.space: shop}, agent: bot}, {claims: {groups: a}, role: admin}]
mcp: {allowed_origins: https://chat.example}
