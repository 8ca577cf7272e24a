{{- range $name, $given := .Values.scaledObjects }}
{{- $it := mergeOverwrite (deepCopy $.Values.scaledObjectDefaults) ($given | default dict) }}
{{- $namespace := $it.namespace | default $.Release.Namespace }}
{{- $target := $it.target | default $name }}
{{- $trigger := dict "scalerAddress" (include "headroom.address" $) "mode" "TargetWait" "pool" ($it.pool | default $target) "targetWaitSeconds" $it.targetWaitSeconds }}
{{- $apps := list }}
{{- /* An app that names the namespace comes before one that lists all. */}}
{{- range $listed := list $namespace "*" }}
{{- range $app, $its := ternary $.Values.apps dict (empty $apps) }}
{{- if and $its (has $listed $its.namespaces) (has $it.app (list nil "" $app)) }}
{{- $apps = append $apps $app }}
{{- end }}
{{- end }}
{{- end }}
{{- if $.Values.apps }}
{{- if ne (len $apps) 1 }}
{{- fail (printf "scaledObjects.%s needs the `app`, or one app alone, that lists its namespace %s" $name $namespace) }}
{{- end }}
{{- $service := include "headroom.app.name" (dict "root" $ "app" (first $apps)) }}
{{- $trigger = merge (dict "app" (first $apps) "scalerAddress" (printf "%s.%s.svc:6000" $service $.Release.Namespace)) $trigger }}
{{- end }}
{{- with $it.queues }}
{{- $_ := set $trigger "queue" (join "," .) }}
{{- end }}
{{- with $it.queueTargets }}
{{- $targets := . }}
{{- if kindIs "map" . }}
{{- $pairs := list }}
{{- range $queue, $seconds := . }}
{{- $pairs = append $pairs (printf "%s=%s" $queue (toJson $seconds | trimAll "\"")) }}
{{- end }}
{{- $targets = join "," $pairs }}
{{- end }}
{{- range $written := regexSplit "= *[0-9.]+[\\s,;]*" $targets -1 | compact }}
{{- $queue := trim $written | trimAll "\"'" }}
{{- $isAmong := or (not $it.queues) (regexMatch "[*?]" $queue) }}
{{- range $own := join "," $it.queues | splitList "," }}
{{- $pattern := trim $own | regexQuoteMeta | replace "\\*" ".*" | replace "\\?" "." }}
{{- $isAmong = or $isAmong (regexMatch (printf "^%s$" $pattern) $queue) }}
{{- end }}
{{- if not $isAmong }}
{{- fail (printf "scaledObjects.%s has a target for %q, which is not among its queues" $name $queue) }}
{{- end }}
{{- end }}
{{- $_ := set $trigger "queueTargets" $targets }}
{{- end }}
{{- $trigger = mergeOverwrite $trigger $it.metadata }}
{{- $behavior := $it.behavior | default dict }}
{{- $ownWindow := dig "behavior" "scaleDown" "stabilizationWindowSeconds" "" ($given | default dict) }}
{{- if eq (lower $trigger.mode) "targetwait" }}
{{- $up := $behavior.scaleUp | default dict }}
{{- $atOnce := dict "type" "Pods" "value" (int $it.maxReplicas) "periodSeconds" 15 }}
{{- $_ := set $behavior "scaleUp" (set $up "policies" ($up.policies | default (list $atOnce))) }}
{{- else if and (not $ownWindow) (eq (dig "scaleDown" "stabilizationWindowSeconds" 0 $behavior | int) 30) }}
{{- $_ := set $behavior.scaleDown "stabilizationWindowSeconds" 300 }}
{{- end }}
{{- if gt (int $it.minReplicas) (int $it.maxReplicas) }}
{{- fail (printf "scaledObjects.%s has minReplicas above maxReplicas" $name) }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "headroom.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: {{ ternary "argoproj.io/v1alpha1" "apps/v1" (eq $it.kind "Rollout") }}, kind: {{ $it.kind }}, name: {{ quote $target }}}
  minReplicaCount: {{ int $it.minReplicas }}
  maxReplicaCount: {{ int $it.maxReplicas }}
  cooldownPeriod: {{ int $it.cooldownSeconds }}
  initialCooldownPeriod: {{ int $it.cooldownSeconds }}
  {{- /* With a fallback of 0, KEDA would take a busy pool to zero on errors. With none, it holds. */}}
  {{- with min $it.maxReplicas (max $it.minReplicas $it.fallbackReplicas) }}
  fallback:
    failureThreshold: 6
    replicas: {{ . }}
    behavior: currentReplicasIfHigher
  {{- end }}
  advanced:
    restoreToOriginalReplicaCount: false
    horizontalPodAutoscalerConfig:
      behavior: {{- toYaml $behavior | nindent 8 }}
  triggers:
    - type: external-push
      metricType: {{ $it.metricType | default (ternary "Value" "AverageValue" (eq (lower $trigger.mode) "load")) }}
      metadata:
        {{- range $key, $value := $trigger }}
        {{ $key }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
        {{- end }}
      {{- if $.Values.tls.secretName }}
      authenticationRef: {name: {{ printf "%s-headroom" $name }}}
      {{- end }}
    {{- range $other := $it.triggers }}
    {{- /* KEDA takes only strings. */}}
    {{- range $key, $value := $other.metadata }}
    {{- $_ := set $other.metadata $key (ternary $value (toJson $value) (kindIs "string" $value)) }}
    {{- end }}
    {{- toYaml (list $other) | nindent 4 }}
    {{- end }}
      {{- if $.Values.tls.secretName }}
---
{{- $secret := $.Values.tls.kedaSecretName | default $.Values.tls.secretName }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ printf "%s-headroom" $name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "headroom.labels" $ | nindent 4 }}
spec:
  secretTargetRef:
    - {parameter: caCert, name: {{ quote $secret }}, key: ca.crt}
    {{- if $.Values.tls.mutual }}
    - {parameter: tlsClientCert, name: {{ quote $secret }}, key: tls.crt}
    - {parameter: tlsClientKey, name: {{ quote $secret }}, key: tls.key}
    {{- end }}
      {{- end }}
{{- end }}
