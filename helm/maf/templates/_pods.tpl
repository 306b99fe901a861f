{{/* What the gateway's and the kernel's pods have in common. */}}

{{- define "maf.restricted" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* (root, component) */}}
{{- define "maf.podSettings" -}}
{{- $ := first . -}}
{{- $selector := include "maf.selector" . | fromYaml -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
nodeSelector: {{ toJson $.Values.pods.nodeSelector }}
tolerations: {{ toJson $.Values.pods.tolerations }}
topologySpreadConstraints:
  {{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{ toJson $selector }}
  {{- end }}
{{- end }}

{{/* (has a volume of its own) */}}
{{- define "maf.strategy" -}}
{{- if . -}}
{type: Recreate}
{{- else -}}
{type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
{{- end -}}
{{- end }}

{{/* (root, component, suffix of the name) */}}
{{- define "maf.claim" -}}
{{- $ := first . -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "maf.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $.Values.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $.Values.storage.size }}}
{{- end }}

{{/*
(root, component, suffix of the name, new values by key)
Where `lookup` finds nothing, as under `helm template`, each render has new values. Being immutable,
the Secret then refuses them, and what it has sealed stays readable.
*/}}
{{- define "maf.generatedSecret" -}}
{{- $ := first . -}}
{{- $found := lookup "v1" "Secret" $.Release.Namespace (print (include "maf.name" $) (index . 2)) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "maf.metadata" (initial .) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
immutable: true
data:
  {{- range $key, $new := last . }}
  {{ $key }}: {{ dig "data" $key (b64enc $new) $found | quote }}
  {{- end }}
{{- end }}

{{/* What a container needs to call the gateway: its address, and the pod's identity. */}}
{{- define "maf.client" -}}
env:
  - {name: MAF_GATEWAY_URL, value: {{ include "maf.url" . | quote }}}
  - {name: MAF_TOKEN_FILE, value: /run/maf/token}
  {{- if .Values.gateway.tlsSecret }}
  - {name: SSL_CERT_FILE, value: /run/maf/ca.crt}
  {{- end }}
mount: {name: maf-token, mountPath: /run/maf, readOnly: true}
volume:
  name: maf-token
  projected:
    sources:
      - serviceAccountToken: {audience: maf, expirationSeconds: 3600, path: token}
      {{- with .Values.gateway.tlsSecret }}
      - secret: {name: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
      {{- end }}
{{- end }}
