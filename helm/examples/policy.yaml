# For the release `maf` in the namespace `shop`.
tools:
  - name: get_customer
    endpoint: http://crm.internal/customers/{id}
    method: GET
    permission_level: L3
    input_schema: {id: integer}
    headers: {Authorization: "Bearer ${file:/run/secrets/crm/token}"} # gateway.credentials: [crm]

  - name: add_note
    endpoint: http://crm.internal/notes
    permission_level: L2
    input_schema: {text: string}
    headers: {Authorization: "Bearer ${file:/run/secrets/crm/token}"}

agents:
  - {name: analyst, level: L2, tools: [get_customer, add_note]}

identity:
  # Your cluster's issuer: kubectl get --raw /.well-known/openid-configuration
  - issuer: https://kubernetes.default.svc.cluster.local
    audience: maf
    jwks_url: https://kubernetes.default.svc/openid/v1/jwks
    tls: {ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
    headers: {Authorization: "Bearer ${file:/var/run/secrets/kubernetes.io/serviceaccount/token}"}
    map:
      - {claims: {sub: "system:serviceaccount:shop:analyst"}, agent: analyst}
      - {claims: {sub: "system:serviceaccount:shop:maf-kernel"}, role: orchestrator}
