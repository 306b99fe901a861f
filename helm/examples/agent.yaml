# An agent's manifest, as it would be without MAF.
apiVersion: v1
kind: ServiceAccount
metadata: {name: analyst}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: analyst}
spec:
  selector:
    matchLabels: {app: analyst}
  template:
    metadata:
      labels: {app: analyst}
    spec:
      serviceAccountName: analyst
      containers:
        - name: analyst
          image: registry.example.com/analyst:1
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
