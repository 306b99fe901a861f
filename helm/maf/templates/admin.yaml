apiVersion: v1
kind: Service
metadata:
  {{- include "maf.metadata" (list . "admin" "-admin") | nindent 2 }}
spec:
  {{- if eq .Values.mode "shared" }}
  selector:
    {{- include "maf.selector" (list . "gateway") | nindent 4 }}
  {{- else }}
  selector: {maf-sidecar: {{ include "maf.name" . | quote }}}
  {{- /* An agent must not put its kill switch out of reach by failing its own probe. */}}
  publishNotReadyAddresses: true
  {{- end }}
  ports:
    - {name: admin, port: 8081, targetPort: {{ include "maf.adminPort" . }}}
{{- if .Values.serviceMonitor.enabled }}
{{- $metadata := include "maf.metadata" (list . "admin" "") | fromYaml }}
{{- $_ := mergeOverwrite $metadata.labels .Values.serviceMonitor.labels }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "maf.selector" (list . "admin") | nindent 6 }}
  endpoints:
    - port: admin
      path: /metrics
      authorization:
        credentials: {name: {{ include "maf.secret" . | quote }}, key: MAF_METRICS_TOKEN}
      {{- with .Values.gateway.tlsSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "maf.name" $ }}-gateway.{{ $.Release.Namespace }}.svc
        ca: {secret: {name: {{ quote . }}, key: ca.crt}}
      {{- end }}
{{- end }}
