{{/*
(root, manifests as text)
Gives the manifests back, with each workload among them connected to the gateway. It is the one
template that a parent chart may call.
*/}}
{{- define "maf.workload" -}}
{{- $ := first . -}}
{{- $text := last . | trimPrefix "\ufeff" | replace "\r\n" "\n" -}}
{{- include "maf.checkText" (list "workload" $text) -}}
{{- $connected := false -}}
{{- range regexSplit "(?m)^---([ \t].*)?$" $text -1 -}}
{{- $object := fromYaml . -}}
{{- if $object.Error }}{{ fail (print "The workload is not a manifest in valid YAML: " $object.Error) }}{{ end -}}
{{- if has $object.kind (list "Deployment" "StatefulSet" "DaemonSet" "ReplicaSet" "Job" "CronJob" "Pod") -}}
{{- include "maf.connect" (list $ $object) -}}
{{- $connected = true -}}
{{- else if or ($object.spec).template $object.items -}}
{{- fail (printf "The chart cannot connect a %s. Give it a Deployment, StatefulSet, DaemonSet, Job, CronJob or Pod." $object.kind) -}}
{{- end -}}
{{- if $object }}
---
{{ toYaml $object }}
{{ end -}}
{{- end -}}
{{- if not $connected -}}
{{- fail "The workload holds no Deployment, StatefulSet, DaemonSet, Job, CronJob or Pod." -}}
{{- end -}}
{{- end }}

{{/* (root, workload) Changes the workload in place. */}}
{{- define "maf.connect" -}}
{{- $ := first . -}}
{{- $object := last . -}}
{{- $template := ternary $object (((($object.spec).jobTemplate | default $object).spec).template) (eq $object.kind "Pod") -}}
{{- $pod := ($template).spec -}}
{{- if not ($pod).containers }}{{ fail (printf "The %s has no containers." $object.kind) }}{{ end -}}
{{- $namespace := ($object.metadata).namespace | default $.Release.Namespace -}}
{{- if and (ne $namespace $.Release.Namespace) (or $.Values.gateway.tlsSecret (not (has $namespace $.Values.networkPolicy.agentNamespaces))) -}}
{{- fail (printf "The workload is in the namespace %s, and the release in %s. Use one; or, in shared mode without TLS, list it in networkPolicy.agentNamespaces." $namespace $.Release.Namespace) -}}
{{- end -}}
{{- include "maf.checkPod" (list $ $pod) -}}

{{- $client := include "maf.client" $ | fromYaml -}}
{{- range $container := $pod.containers -}}
{{- $env := list -}}
{{- $own := list -}}
{{- range .env }}{{ $own = append $own .name }}{{ end -}}
{{- range $client.env }}{{ if not (has .name $own) }}{{ $env = append $env . }}{{ end }}{{ end -}}
{{- /* First, so that the container's own variables can refer to $(MAF_GATEWAY_URL). */ -}}
{{- $_ := set . "env" (concat $env (.env | default list)) -}}
{{- $_ := set . "volumeMounts" (append (.volumeMounts | default list) $client.mount) -}}
{{- end -}}
{{- /* Raw sockets would show an agent the traffic of the admin port. */ -}}
{{- range concat $pod.containers ($pod.initContainers | default list) -}}
{{- $dropped := ((.securityContext).capabilities).drop | default list -}}
{{- if not (has "ALL" $dropped) -}}
{{- $_ := mergeOverwrite . (dict "securityContext" (dict "capabilities" (dict "drop" (append $dropped "NET_RAW" | uniq)))) -}}
{{- end -}}
{{- end -}}
{{- $_ := set $pod "volumes" (append ($pod.volumes | default list) $client.volume) -}}
{{- /* With the API server's token, an agent whose account may read Secrets could read the gateway's. */ -}}
{{- $_ := set $pod "automountServiceAccountToken" ($pod.automountServiceAccountToken | default false) -}}
{{- $label := ternary "maf-sidecar" "maf-agent" (eq $.Values.mode "sidecar") -}}
{{- $_ := mergeOverwrite $template (dict "metadata" (dict "labels" (dict $label (include "maf.name" $)))) -}}
{{- if eq $.Values.mode "sidecar" -}}
{{- include "maf.addSidecar" (list $ $pod) -}}
{{- if not $.Values.stores.redis }}{{ include "maf.keepAlone" (list $ $object $pod) }}{{ end -}}
{{- end -}}
{{- end }}

{{/* (root, the pod's spec) */}}
{{- define "maf.addSidecar" -}}
{{- $ := first . -}}
{{- $pod := last . -}}
{{- /* Last, since it may reach its stores through another sidecar, such as a mesh's proxy. */ -}}
{{- $_ := set $pod "initContainers" (append ($pod.initContainers | default list) (include "maf.gatewayContainer" $ | fromYaml)) -}}
{{- $_ := set $pod "volumes" (concat $pod.volumes (include "maf.gatewayVolumes" $ | fromYamlArray)) -}}
{{- /* A sidecar is told to stop after the agent has, and gets what is left of the period. */ -}}
{{- $_ := set $pod "terminationGracePeriodSeconds" (add (dig "terminationGracePeriodSeconds" 30 $pod) $.Values.gateway.drainSeconds 5) -}}
{{- with $.Values.imagePullSecrets -}}
{{- $_ := set $pod "imagePullSecrets" (concat ($pod.imagePullSecrets | default list) . | uniq) -}}
{{- end -}}
{{- if $.Values.gateway.sandbox.enabled }}{{ $_ := set $pod "hostUsers" false }}{{ end -}}
{{- end }}

{{/* (root, workload, the pod's spec) Embedded stores are on one volume, which serves one pod at a time. */}}
{{- define "maf.keepAlone" -}}
{{- $ := first . -}}
{{- $object := index . 1 -}}
{{- $pod := last . -}}
{{- $spec := $object.spec -}}
{{- $id := print $object.kind "/" ($object.metadata).name -}}
{{- $holder := $.Values.volumeHolder | default $id -}}
{{- $_ := set $.Values "volumeHolder" $holder -}}
{{- range $reason, $applies := dict
  (printf "Both %s and %s get a sidecar" $holder $id) (ne $holder $id)
  "The workload has more than one replica" (gt (int $spec.replicas) 1)
  "The workload's parallelism is above 1" (gt (int (($spec.jobTemplate).spec | default $spec).parallelism) 1)
  "The workload is a DaemonSet" (eq $object.kind "DaemonSet")
  "The workload's concurrencyPolicy is not Forbid" (and (eq $object.kind "CronJob") (ne (toString $spec.concurrencyPolicy) "Forbid"))
  "The workload's maxSurge is above 0" (gt ((($spec.strategy).rollingUpdate).maxSurge | default 0 | toString | trimSuffix "%" | int) 0)
-}}
{{- if $applies }}{{ include "maf.requireSharedStores" (list $ $reason) }}{{ end -}}
{{- end -}}
{{- /* Server-side apply cannot turn a Deployment that is already there to Recreate. */ -}}
{{- if and (eq $object.kind "Deployment") (ne (toString ($spec.strategy).type) "Recreate") -}}
{{- $_ := set $spec "strategy" (dict "type" "RollingUpdate" "rollingUpdate" (dict "maxSurge" 0 "maxUnavailable" 1)) -}}
{{- end -}}
{{- if not (hasKey ($pod.securityContext | default dict) "fsGroup") -}}
{{- $_ := mergeOverwrite $pod (dict "securityContext" (dict "fsGroup" 10001 "fsGroupChangePolicy" "OnRootMismatch")) -}}
{{- end -}}
{{- end }}
