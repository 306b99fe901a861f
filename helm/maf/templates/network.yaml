{{- if and (eq .Values.mode "shared") .Values.networkPolicy.enabled }}
{{- $network := .Values.networkPolicy }}
{{- $gateway := include "maf.selector" (list . "gateway") | fromYaml }}
{{- $agents := dict "matchLabels" (dict "maf-agent" (include "maf.name" .)) }}
{{- $namespaces := prepend $network.agentNamespaces .Release.Namespace | uniq }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "maf.metadata" (list . "gateway" "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ toJson $gateway }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ include "maf.port" . }}}]
      from:
        - podSelector: {{ toJson $agents }}
          namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}
    {{- /* With no peers there is no rule, since an empty `from` means everybody. */}}
    {{- with $network.adminFrom }}
    - ports: [{port: {{ include "maf.adminPort" $ }}}]
      from:
        {{- range deepCopy . }}
        {{- $noAgent := append ((.podSelector).matchExpressions | default list) (dict "key" "maf-agent" "operator" "DoesNotExist") }}
        - {{ mergeOverwrite . (dict "podSelector" (dict "matchExpressions" $noAgent)) | toJson }}
        {{- end }}
    {{- end }}
{{- range $namespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "maf.metadata" (list $ "agents" "-agents" .) | nindent 2 }}
spec:
  podSelector: {{ toJson $agents }}
  policyTypes: [Egress]
  egress:
    - ports: [{port: {{ include "maf.port" $ }}}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{ toJson $gateway }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
    {{- range $network.agentEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- if and .Values.kernel.enabled .Values.kernel.egress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "maf.metadata" (list . "kernel" "-kernel") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ omit $gateway "app.kubernetes.io/component" | toJson }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [kernel, worker]}
  policyTypes: [Egress]
  egress: {{ toJson .Values.kernel.egress }}
{{- end }}
{{- end }}
