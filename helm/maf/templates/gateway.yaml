{{- if eq .Values.mode "shared" }}
{{- $gateway := .Values.gateway }}
{{- $metadata := include "maf.metadata" (list . "gateway" "") }}
{{- $selector := include "maf.selector" (list . "gateway") | fromYaml }}
{{- $scales := gt (int $gateway.maxReplicas) (int $gateway.replicas) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  {{- if not $scales }}
  replicas: {{ int $gateway.replicas }}
  {{- end }}
  strategy: {{ include "maf.strategy" (not .Values.stores.redis) }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge dict $selector .Values.pods.labels | toJson }}
      annotations: {{ toJson .Values.pods.annotations }}
    spec:
      serviceAccountName: {{ include "maf.name" . | quote }}
      terminationGracePeriodSeconds: {{ add $gateway.drainSeconds 10 }}
      {{- if $gateway.sandbox.enabled }}
      hostUsers: false
      {{- end }}
      {{- include "maf.podSettings" (list . "gateway") | nindent 6 }}
      containers:
        - {{ include "maf.gatewayContainer" . | indent 10 | trim }}
      volumes:
        {{- include "maf.gatewayVolumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- /* A Service named maf would set MAF_PORT and MAF_SERVICE_HOST in every pod near it. */}}
  {{- include "maf.metadata" (list . "gateway" "-gateway") | nindent 2 }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: agents, port: {{ include "maf.port" . }}}
{{- if $scales }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- $metadata | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "maf.name" . | quote }}}
  minReplicas: {{ int $gateway.replicas }}
  maxReplicas: {{ int $gateway.maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}
{{- end }}
{{- if or $scales (gt (int $gateway.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* While a store is down no pod is ready, which must not block the draining of nodes. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end }}
