{{- with .Values.workload }}
{{- include "maf.workload" (list $ .) }}
{{- end }}
