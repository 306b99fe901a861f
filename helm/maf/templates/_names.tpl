{{/* Names and labels. A template that takes more than the root takes a list, with the root first. */}}

{{- define "maf.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-" .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- if gt (len $name) 50 -}}
{{- $name = print (trunc 43 $name) "-" (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "maf.selector" -}}
{{- $ := first . -}}
app.kubernetes.io/name: {{ $.Chart.Name | quote }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* (root, component, suffix of the name, [namespace]) */}}
{{- define "maf.metadata" -}}
{{- $ := first . -}}
name: {{ print (include "maf.name" $) (index . 2) | quote }}
namespace: {{ slice . 3 | first | default $.Release.Namespace | quote }}
labels:
  {{- include "maf.selector" (list $ (index . 1)) | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{/* A sidecar keeps clear of 8080, which the agent may well listen on. */}}
{{- define "maf.port" }}{{ ternary 8080 18080 (eq .Values.mode "shared") }}{{ end }}
{{- define "maf.adminPort" }}{{ ternary 8081 18081 (eq .Values.mode "shared") }}{{ end }}

{{- define "maf.url" -}}
{{- $host := ternary (print (include "maf.name" .) "-gateway." .Release.Namespace ".svc") "127.0.0.1" (eq .Values.mode "shared") -}}
http{{ if .Values.gateway.tlsSecret }}s{{ end }}://{{ $host }}:{{ include "maf.port" . }}
{{- end }}

{{- define "maf.secret" }}{{ .Values.gateway.existingSecret | default (include "maf.name" .) }}{{ end }}

{{- define "maf.kernelSecret" }}{{ .Values.kernel.existingSecret | default (print (include "maf.name" .) "-kernel") }}{{ end }}

{{/* (name, reference) */}}
{{- define "maf.fromSecret" -}}
- {{ dict "name" (first .) "valueFrom" (dict "secretKeyRef" (last .)) | toJson }}
{{- end }}
