{{- if .Values.kernel.enabled }}
{{- $kernel := .Values.kernel }}
{{- $name := print (include "maf.name" .) "-kernel" }}
{{- $metadata := include "maf.metadata" (list . "kernel" "-kernel") }}
{{- $secret := include "maf.kernelSecret" . }}
{{- $client := include "maf.client" . | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata | nindent 2 }}
data:
  {{- dict "agents.yaml" (trimPrefix "\ufeff" $kernel.agents) | toYaml | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector:
    {{- include "maf.selector" (list . "kernel") | nindent 4 }}
  ports:
    - {name: tasks, port: 8090}
{{- if not $kernel.existingSecret }}
---
{{ include "maf.generatedSecret" (list . "kernel" "-kernel" (dict "MAF_KERNEL_SECRET" (randAlphaNum 48) "MAF_SERVICE_TOKENS" (print "admin=" (randAlphaNum 48)))) }}
{{- end }}
{{- if not $kernel.redis }}
---
{{ include "maf.claim" (list . "kernel" "-kernel") }}
{{- end }}
{{- range $component, $replicas := dict "kernel" (int $kernel.replicas) "worker" (int $kernel.workers) }}
{{- if $replicas }}
{{- $selector := include "maf.selector" (list $ $component) | fromYaml }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "maf.metadata" (list $ $component (print "-" $component)) | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy: {{ include "maf.strategy" (not $kernel.redis) }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict "maf-agent" (include "maf.name" $)) $selector $.Values.pods.labels | toJson }}
      {{- /* The kernel reads its agents once, so a change must replace the pods. */}}
      annotations: {{ merge (dict "checksum/agents" (sha256sum $kernel.agents)) $.Values.pods.annotations | toJson }}
    spec:
      serviceAccountName: {{ quote $name }}
      terminationGracePeriodSeconds: 35
      {{- include "maf.podSettings" (list $ $component) | nindent 6 }}
      containers:
        - name: {{ $component }}
          image: {{ quote $kernel.image }}
          {{- if eq $component "worker" }}
          args: [worker, --health-port, "8090"]
          {{- else }}
          args: [serve, --port, "8090"{{ if int $kernel.workers }}, --concurrency, "0"{{ end }}]
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          {{- end }}
          env:
            - {name: MAF_SERVICE_HOST, value: 0.0.0.0}
            - {name: MAF_AGENTS, value: /etc/maf}
            - {name: MAF_STATE, value: /var/lib/maf}
            {{- include "maf.fromSecret" (list "MAF_KERNEL_SECRET" (dict "name" $secret "key" "MAF_KERNEL_SECRET")) | nindent 12 }}
            {{- if eq $component "kernel" }}
            {{- include "maf.fromSecret" (list "MAF_SERVICE_TOKENS" (dict "name" $secret "key" "MAF_SERVICE_TOKENS")) | nindent 12 }}
            {{- end }}
            {{- with $kernel.redis }}
            {{- include "maf.fromSecret" (list "MAF_STATE_STORE" .) | nindent 12 }}
            {{- end }}
            {{- with $kernel.postgres }}
            {{- include "maf.fromSecret" (list "MAF_TRACE_STORE" .) | nindent 12 }}
            {{- end }}
            {{- range concat $client.env $kernel.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8090}
          startupProbe:
            httpGet: {path: /healthz, port: 8090}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: 8090}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: 8090}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $kernel.resources }}
          securityContext:
            {{- include "maf.restricted" $ | nindent 12 }}
          volumeMounts:
            - {name: agents, mountPath: /etc/maf, readOnly: true}
            - {name: state, mountPath: /var/lib/maf}
            - {name: tmp, mountPath: /tmp}
            - {{ toJson $client.mount }}
      volumes:
        - {name: agents, configMap: {name: {{ quote $name }}}}
        - name: state
          {{- if $kernel.redis }}
          emptyDir: {sizeLimit: {{ quote $.Values.storage.size }}}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ quote $name }}}
          {{- end }}
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        - {{ toJson $client.volume }}
{{- end }}
{{- end }}
{{- end }}
