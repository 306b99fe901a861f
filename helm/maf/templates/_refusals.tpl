{{/* Set-ups that would lose a guarantee fail at render, with the reason. */}}

{{/* (root, what asks for several gateways) */}}
{{- define "maf.requireSharedStores" -}}
{{- if not (first .).Values.stores.redis -}}
{{- fail (printf "%s, so several gateways could run. On embedded stores each would count its own limits, and a retried write could run once on each. Set stores.redis and stores.postgres." (last .)) -}}
{{- end -}}
{{- end }}

{{/* (key, what should be a file's content) */}}
{{- define "maf.checkText" -}}
{{- $key := first . -}}
{{- if contains "\x00" (last .) -}}
{{- fail (printf "The file given as %s is not UTF-8. Save it as UTF-8." $key) -}}
{{- else if regexMatch "^[^\\s{]+$" (last .) -}}
{{- fail (printf "%s takes a file's content, not its name: --set-file %s=%s" $key $key (last .)) -}}
{{- end -}}
{{- end }}

{{- define "maf.checkValues" -}}
{{- $gateway := .Values.gateway -}}
{{- if not $gateway.image -}}
{{- fail "Set gateway.image. No image is published: build Dockerfile.gateway, and push it to your registry." -}}
{{- end -}}
{{- if eq (empty .Values.policy.text) (empty .Values.policy.configMap) -}}
{{- fail "Give the policy one way: --set-file policy.text=policy.yaml, or policy.configMap." -}}
{{- end -}}
{{- range $key, $text := dict "policy.text" .Values.policy.text "kernel.agents" .Values.kernel.agents -}}
{{- include "maf.checkText" (list $key $text) -}}
{{- end -}}
{{- if ne (empty .Values.stores.redis) (empty .Values.stores.postgres) -}}
{{- fail "Set both stores.redis and stores.postgres, or neither: replicas need both." -}}
{{- end -}}
{{- $owned := splitList " " "POLICY STATE HOST PORT ADMIN_HOST ADMIN_PORT DRAIN_TIMEOUT TLS_CERT TLS_KEY SECRET OLD_SECRETS METRICS_TOKEN REDIS POSTGRES" -}}
{{- range $gateway.env -}}
{{- if and (hasPrefix "MAF_" .name) (has (trimPrefix "MAF_" .name) $owned) -}}
{{- fail (printf "gateway.env cannot set %s: the chart sets it from its other values." .name) -}}
{{- end -}}
{{- end -}}
{{- if and $gateway.sandbox.enabled (semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version) -}}
{{- fail "gateway.sandbox needs Kubernetes 1.33 or later, for user namespaces and an unmasked /proc." -}}
{{- end -}}
{{- if and .Values.policy.functionsConfigMap (not $gateway.sandbox.enabled) -}}
{{- fail "The functions of policy.functionsConfigMap run in the sandbox. Set gateway.sandbox.enabled." -}}
{{- end -}}
{{- include (print "maf.check." .Values.mode) . -}}
{{- if .Values.kernel.enabled }}{{ include "maf.checkKernel" . }}{{ end -}}
{{- end }}

{{- define "maf.check.shared" -}}
{{- $replicas := int .Values.gateway.replicas -}}
{{- $most := int .Values.gateway.maxReplicas -}}
{{- if and $most (lt $most $replicas) -}}
{{- fail "gateway.maxReplicas is below gateway.replicas. Raise it, or set it to 0." -}}
{{- end -}}
{{- if gt (max $replicas $most) 1 -}}
{{- include "maf.requireSharedStores" (list . "gateway.replicas or gateway.maxReplicas is above 1") -}}
{{- end -}}
{{- if and (gt $most $replicas) (not (dig "requests" "cpu" "" .Values.gateway.resources)) -}}
{{- fail "Autoscaling measures against gateway.resources.requests.cpu. Set it." -}}
{{- end -}}
{{- if and .Values.serviceMonitor.enabled .Values.networkPolicy.enabled (not .Values.networkPolicy.adminFrom) -}}
{{- fail "The NetworkPolicy would keep Prometheus from the admin port. List it in networkPolicy.adminFrom." -}}
{{- end -}}
{{- end }}

{{- define "maf.check.sidecar" -}}
{{- if and .Chart.IsRoot (not .Values.workload) -}}
{{- fail "A sidecar needs a pod to join: --set-file workload=agent.yaml" -}}
{{- end -}}
{{- $network := .Values.networkPolicy -}}
{{- range $key, $given := dict
  "gateway.replicas" (gt (int .Values.gateway.replicas) 1)
  "gateway.maxReplicas" (int .Values.gateway.maxReplicas)
  "gateway.tlsSecret" .Values.gateway.tlsSecret
  "kernel.enabled" .Values.kernel.enabled
  "networkPolicy" (or $network.agentNamespaces $network.agentEgress $network.adminFrom)
-}}
{{- if $given }}{{ fail (printf "%s is for mode: shared. A sidecar has its pod's replicas and network." $key) }}{{ end -}}
{{- end -}}
{{- end }}

{{- define "maf.checkKernel" -}}
{{- $kernel := .Values.kernel -}}
{{- if not (and $kernel.image $kernel.agents) -}}
{{- fail "The kernel needs kernel.image, built from Dockerfile.kernel, and --set-file kernel.agents=agents.yaml." -}}
{{- end -}}
{{- if and (not $kernel.redis) (or (int $kernel.workers) (gt (int $kernel.replicas) 1)) -}}
{{- fail "Workers and replicas of the kernel share their tasks through Redis. Set kernel.redis." -}}
{{- end -}}
{{- if and .Values.networkPolicy.enabled (or $kernel.redis $kernel.postgres) (not $kernel.egress) -}}
{{- fail "The NetworkPolicy would keep the kernel from its stores. Let it reach them in kernel.egress." -}}
{{- end -}}
{{- $used := list (include "maf.kernelSecret" .) $kernel.redis.name $kernel.postgres.name -}}
{{- $used = concat $used (include "maf.secretsIn" $kernel | fromYamlArray) -}}
{{- include "maf.refuseGatewaySecrets" (list . "The kernel" $used) -}}
{{- end }}

{{/* The names of the Secrets in the environment of a container. */}}
{{- define "maf.secretsIn" -}}
{{- $names := list -}}
{{- range .env }}{{ $names = append $names ((.valueFrom).secretKeyRef).name }}{{ end -}}
{{- range .envFrom }}{{ $names = append $names (.secretRef).name }}{{ end -}}
{{- compact $names | toJson -}}
{{- end }}

{{/* (root, who, the names of the Secrets that it uses) */}}
{{- define "maf.refuseGatewaySecrets" -}}
{{- $ := first . -}}
{{- $who := index . 1 -}}
{{- $gateway := $.Values.gateway -}}
{{- $guarded := list (include "maf.secret" $) $.Values.stores.redis.name $.Values.stores.postgres.name $gateway.tlsSecret -}}
{{- $guarded = concat $guarded $gateway.credentials (include "maf.secretsIn" $gateway | fromYamlArray) -}}
{{- range compact (last .) -}}
{{- if has . $guarded -}}
{{- fail (printf "%s uses the Secret %s, which is the gateway's: with it an agent could go round the gateway. Give it a Secret of its own." $who .) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* (root, the spec of an agent's pod) */}}
{{- define "maf.checkPod" -}}
{{- $ := first . -}}
{{- $pod := last . -}}
{{- range $key := list "hostNetwork" "hostPID" "hostIPC" (ternary "shareProcessNamespace" "" (eq $.Values.mode "sidecar")) -}}
{{- if get $pod $key -}}
{{- fail (printf "The workload sets %s, with which an agent could go round the gateway or read its secrets. Remove it." $key) -}}
{{- end -}}
{{- end -}}
{{- $secrets := list -}}
{{- $names := list -}}
{{- range $pod.volumes -}}
{{- if or .hostPath (eq (toString (.persistentVolumeClaim).claimName) (include "maf.name" $)) -}}
{{- fail (printf "Through the volume %s an agent could read the gateway's files. Remove it." .name) -}}
{{- end -}}
{{- $names = append $names .name -}}
{{- $secrets = append $secrets (.secret).secretName -}}
{{- range (.projected).sources }}{{ $secrets = append $secrets (.secret).name }}{{ end -}}
{{- end -}}
{{- range concat $pod.containers ($pod.initContainers | default list) -}}
{{- $added := without (((.securityContext).capabilities).add | default list) "NET_BIND_SERVICE" -}}
{{- if or (.securityContext).privileged $added -}}
{{- fail (printf "The container %s is privileged or adds capabilities, with which an agent could go round the gateway. Remove them." .name) -}}
{{- end -}}
{{- range .ports -}}
{{- if and (eq $.Values.mode "sidecar") (has (int .containerPort | toString) (list (include "maf.port" $) (include "maf.adminPort" $))) -}}
{{- fail (printf "The sidecar listens on port %d. Give your container another." (int .containerPort)) -}}
{{- end -}}
{{- end -}}
{{- $names = append $names .name -}}
{{- range .volumeMounts }}{{ $names = append $names .name }}{{ end -}}
{{- $secrets = concat $secrets (include "maf.secretsIn" . | fromYamlArray) -}}
{{- end -}}
{{- range $names -}}
{{- if regexMatch "^maf-(gateway|state|tmp|policy|functions|cluster|tls|token|credentials-.*)$" (toString .) -}}
{{- fail (printf "The name %s is the gateway's. Give your container or volume another." .) -}}
{{- end -}}
{{- end -}}
{{- include "maf.refuseGatewaySecrets" (list $ "The workload" $secrets) -}}
{{- end }}
