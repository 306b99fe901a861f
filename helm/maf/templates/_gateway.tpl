{{/* The gateway's container and volumes, the same in both modes. */}}

{{- define "maf.gatewayContainer" -}}
{{- $gateway := .Values.gateway -}}
{{- $shared := eq .Values.mode "shared" -}}
{{- $secret := include "maf.secret" . -}}
{{- $probe := printf "port: %s, scheme: %s" (include "maf.adminPort" .) (ternary "HTTP" "HTTPS" (empty $gateway.tlsSecret)) -}}
name: maf-gateway
image: {{ quote $gateway.image }}
args: [serve]
{{- if $shared }}
{{- /* Calls still arrive until every node has heard that the pod is going. */}}
lifecycle:
  preStop: {exec: {command: [sleep, "5"]}}
{{- else }}
restartPolicy: Always
{{- end }}
env:
  - {name: MAF_POLICY, value: /etc/maf}
  - {name: MAF_STATE, value: /var/lib/maf}
  - {name: MAF_HOST, value: {{ ternary "0.0.0.0" "127.0.0.1" $shared }}}
  - {name: MAF_PORT, value: {{ include "maf.port" . | quote }}}
  - {name: MAF_ADMIN_HOST, value: 0.0.0.0}
  - {name: MAF_ADMIN_PORT, value: {{ include "maf.adminPort" . | quote }}}
  - {name: MAF_DRAIN_TIMEOUT, value: {{ int $gateway.drainSeconds | quote }}}
  {{- if $gateway.tlsSecret }}
  - {name: MAF_TLS_CERT, value: /run/maf/tls.crt}
  - {name: MAF_TLS_KEY, value: /run/maf/tls.key}
  {{- else }}
  - {name: MAF_ADMIN_URL, value: "http://127.0.0.1:{{ include "maf.adminPort" . }}"}
  {{- end }}
  {{- range $key, $optional := dict "MAF_SECRET" false "MAF_METRICS_TOKEN" false "MAF_OLD_SECRETS" true }}
  {{- include "maf.fromSecret" (list $key (dict "name" $secret "key" $key "optional" $optional)) | nindent 2 }}
  {{- end }}
  {{- if .Values.stores.redis }}
  {{- include "maf.fromSecret" (list "MAF_REDIS" .Values.stores.redis) | nindent 2 }}
  {{- include "maf.fromSecret" (list "MAF_POSTGRES" .Values.stores.postgres) | nindent 2 }}
  {{- end }}
  {{- range $gateway.env }}
  - {{ toJson . }}
  {{- end }}
ports:
  - {name: maf-agents, containerPort: {{ include "maf.port" . }}}
  - {name: maf-admin, containerPort: {{ include "maf.adminPort" . }}}
startupProbe:
  httpGet: {path: /readyz, {{ $probe }}}
  periodSeconds: 1
  timeoutSeconds: 3
  failureThreshold: 120
readinessProbe:
  httpGet: {path: /readyz, {{ $probe }}}
  periodSeconds: 5
  timeoutSeconds: 3
{{- /* A store that is down must not restart it, and so cut off the calls that are running. */}}
livenessProbe:
  httpGet: {path: /healthz, {{ $probe }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson $gateway.resources }}
{{- $security := include "maf.restricted" . | fromYaml }}
{{- if $gateway.sandbox.enabled }}
{{- $_ := set $security "procMount" "Unmasked" }}
{{- range $key, $profile := omit $gateway.sandbox "enabled" }}
{{- $_ := set $security $key (ternary (dict "type" "Unconfined") (dict "type" "Localhost" "localhostProfile" $profile) (empty $profile)) }}
{{- end }}
{{- end }}
securityContext: {{ toJson $security }}
volumeMounts:
  - {name: maf-state, mountPath: /var/lib/maf}
  - {name: maf-tmp, mountPath: /tmp}
  {{- /* No subPath: a file mounted that way is never updated. */}}
  - {name: maf-policy, mountPath: /etc/maf/policy, readOnly: true}
  {{- if .Values.policy.functionsConfigMap }}
  - {name: maf-functions, mountPath: /etc/maf/tools, readOnly: true}
  {{- end }}
  - {name: maf-cluster, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- if $gateway.tlsSecret }}
  - {name: maf-tls, mountPath: /run/maf, readOnly: true}
  {{- end }}
  {{- range $index, $name := $gateway.credentials }}
  - {name: maf-credentials-{{ $index }}, mountPath: /run/secrets/{{ $name }}, readOnly: true}
  {{- end }}
{{- end }}

{{- define "maf.gatewayVolumes" -}}
- name: maf-state
  {{- if .Values.stores.redis }}
  emptyDir: {sizeLimit: 16Mi}
  {{- else }}
  persistentVolumeClaim: {claimName: {{ include "maf.name" . | quote }}}
  {{- end }}
- {name: maf-tmp, emptyDir: {sizeLimit: 256Mi}}
- name: maf-policy
  configMap: {name: {{ .Values.policy.configMap | default (print (include "maf.name" .) "-policy") | quote }}}
{{- with .Values.policy.functionsConfigMap }}
- {name: maf-functions, configMap: {name: {{ quote . }}}}
{{- end }}
{{- /* For fetching the keys that sign pods' tokens. */}}
- name: maf-cluster
  projected:
    sources:
      - serviceAccountToken: {expirationSeconds: 3600, path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- with .Values.gateway.tlsSecret }}
- {name: maf-tls, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- range $index, $name := .Values.gateway.credentials }}
- {name: maf-credentials-{{ $index }}, secret: {secretName: {{ quote $name }}}}
{{- end }}
{{- end }}
