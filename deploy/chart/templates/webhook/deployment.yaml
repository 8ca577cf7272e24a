{{- if (.Values.webhook).enabled }}
{{- $it := .Values.webhook }}
{{- $name := include "headroom.webhook.name" . }}
{{- $redis := .Values.redis }}
{{- $url := $it.redisUrl | default $redis.url }}
{{- if regexMatch "\\$\\(|://[^/ ]*:[^/ ]+@|password=" $url }}
{{- fail "the webhook writes its Redis URL into every pod: give webhook.redisUrl, with no password or $(VARIABLE) in it" }}
{{- end }}
{{- if regexMatch "password" (dig "sentinel_kwargs" dict .Values.transportOptions | toJson) }}
{{- fail "the webhook writes transportOptions.sentinel_kwargs into every pod: put sentinel_password in the URL in redis.secretName" }}
{{- end }}
{{- $pullSecrets := list }}
{{- range .Values.imagePullSecrets }}
{{- $pullSecrets = append $pullSecrets .name }}
{{- end }}
{{- $args := list "webhook" "--cert-file=/etc/headroom/tls/tls.crt" "--key-file=/etc/headroom/tls/tls.key" }}
{{- if semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version }}
{{- /* Such an API server would refuse a pod with a native sidecar. */}}
{{- $args = append $args "--no-native" }}
{{- end }}
{{- $flags := dict
  "kind" .Values.kind
  "image" .Values.image
  "image-pull-secrets" (join "," $pullSecrets)
  "apps" (and .Values.apps "/etc/headroom/apps/apps.yaml")
  "aggregator-host" (include "headroom.host" .)
  "pod-namespace" .Release.Namespace
  "self-signed" (ternary "" $name (eq $it.certManager true))
  "redis-url" $url
  "redis-url-secret" (and (not $url) $redis.urlKey (printf "%s:%s" $redis.secretName $redis.urlKey))
  "redis-password-secret" (and $redis.passwordKey (printf "%s:%s" $redis.secretName $redis.passwordKey))
  "transport-options" (and (hasKey .Values.transportOptions "master_name") (pick .Values.transportOptions "master_name" "sentinel_kwargs" | toJson))
  "key-prefix" (and (ne .Values.keyPrefix "headroom") .Values.keyPrefix)
  "grace-seconds" (int $it.graceSeconds)
  "own-probes" $it.ownProbes
  "own-prestop" $it.ownPrestop }}
{{- range $flag, $value := $flags }}
{{- if $value }}
{{- $args = append $args (printf "--%s=%v" $flag $value) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "headroom.webhook.metadata" . | nindent 2 }}
spec:
  replicas: {{ dig "replicas" 2 $it }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "headroom.webhook.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "headroom.webhook.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $read := dict }}
      {{- if .Values.apps }}
      {{- /* It reads the file as it starts, which is sooner than the kubelet would bring a change. */}}
      {{- $_ := set $read "checksum/apps" (include "headroom.appsFile" . | sha256sum) }}
      {{- end }}
      {{- with merge $read .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- include "headroom.placement" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "headroom.webhook.selector" . | nindent 14 }}
      containers:
        - name: webhook
          {{- include "headroom.container" . | nindent 10 }}
          {{- $args = concat $args ($it.extraArgs | default list) }}
          args: {{ toJson $args }}
          {{- /* For `headroom preview`, when it is run in this pod. */}}
          env:
            - {name: HEADROOM_WEBHOOK_FLAGS, value: {{ rest $args | join "\n" | quote }}}
            - {name: HEADROOM_WORKER_NAMESPACES, value: {{ include "headroom.namespaces" . | fromJsonArray | join "," | quote }}}
          ports:
            - {name: https, containerPort: 9443}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
          lifecycle:
            # The API server goes on calling a deleted pod for a moment.
            preStop:
              exec: {command: [sleep, "3"]}
          resources: {{- toYaml ($it.resources | default dict) | nindent 12 }}
          volumeMounts:
            - {name: tls, mountPath: /etc/headroom/tls}
            {{- if .Values.apps }}
            - {name: apps, mountPath: /etc/headroom/apps, readOnly: true}
            {{- end }}
      volumes:
        {{- if .Values.apps }}
        - {name: apps, configMap: {name: {{ include "headroom.name" . }}}}
        {{- end }}
        - name: tls
          {{- if $it.certManager }}
          secret: {secretName: {{ $name }}-tls}
          {{- else }}
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
          {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "headroom.webhook.metadata" . | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata: {{- include "headroom.webhook.metadata" . | nindent 2 }}
spec:
  selector: {{- include "headroom.webhook.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "limitranges") "verbs" (list "list")) }}
{{- $rules = append $rules (dict "apiGroups" (list "apps") "resources" (list "deployments" "statefulsets") "verbs" (list "get")) }}
{{- range include "headroom.namespaces" . | fromJsonArray }}
{{- $role := printf "%s.%s.limits" $name $.Release.Namespace }}
{{- include "headroom.grant" (dict "root" $ "account" $name "role" $role "namespace" . "rules" $rules) }}
{{- end }}
{{- if .Values.podDisruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "headroom.webhook.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "headroom.webhook.selector" . | nindent 6 }}
{{- end }}
{{- end }}
