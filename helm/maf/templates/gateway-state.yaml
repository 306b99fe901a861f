{{- include "maf.checkValues" . }}
{{- with .Values.policy.text }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "maf.metadata" (list $ "gateway" "-policy") | nindent 2 }}
data:
  {{- dict "policy.yaml" (trimPrefix "\ufeff" .) | toYaml | nindent 2 }}
{{- end }}
{{- if not .Values.gateway.existingSecret }}
---
{{ include "maf.generatedSecret" (list . "gateway" "" (dict "MAF_SECRET" (randAlphaNum 48) "MAF_METRICS_TOKEN" (randAlphaNum 48))) }}
{{- end }}
{{- if not .Values.stores.redis }}
---
{{ include "maf.claim" (list . "gateway" "") }}
{{- end }}
