{{- if not (or .Values.redis.url .Values.redis.urlKey .Values.apps) }}
{{- fail "set redis.url, or redis.secretName and redis.urlKey, or apps" }}
{{- end }}
{{- if contains "secret_access_key" (toJson (list .Values.transportOptions .Values.apps)) }}
{{- fail "a secret_access_key would be written into manifests: give the aggregator a role, or HEADROOM_TRANSPORT_OPTIONS from a Secret in extraEnv. An app takes flags: {transport-options: $(SECRET:KEY)}" }}
{{- end }}
{{- if and .Values.tls.mutual (not .Values.tls.secretName) }}
{{- fail "tls.mutual needs tls.secretName" }}
{{- end }}
{{- $servers := dict "redis" .Values.redis "broker" .Values.broker }}
{{- /* KEDA keeps its connections, so those to the shared pods must end when an app has moved away or back. */}}
{{- $dedicated := list }}
{{- range include "headroom.aggregators" . | fromJsonArray | rest }}
{{- $dedicated = append $dedicated .app }}
{{- end }}
{{- range $each := include "headroom.aggregators" . | fromJsonArray }}
{{- with $ }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "headroom.metadataOf" (dict "root" $ "name" $each.name) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- toYaml $each.selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (deepCopy $each.selector) (include "headroom.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $moved := ternary dict (dict "headroom.dedicated-apps" (join "," $dedicated)) (or (empty $dedicated) (ne $each.app "")) }}
      {{- with merge $moved .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "headroom.name" . }}
      automountServiceAccountToken: {{ not (empty (or .Values.apps .Values.workerNamespaces .Values.deletionCost.namespaces (.Values.recovery).namespaces)) }}
      # A Service's variables, such as REDIS_PORT, would only get in the way.
      enableServiceLinks: false
      {{- include "headroom.placement" . | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- toYaml $each.selector | nindent 14 }}
        {{- end }}
      containers:
        - name: aggregator
          {{- include "headroom.container" . | nindent 10 }}
          args: {{ prepend .Values.extraArgs "aggregator" | toJson }}
          env:
            {{- if .Values.apps }}
            - {name: HEADROOM_APPS, value: /etc/headroom/apps/apps.yaml}
            {{- else }}
            - {name: HEADROOM_KEY_PREFIX, value: {{ quote .Values.keyPrefix }}}
            {{- end }}
            {{- with $each.app }}
            - {name: HEADROOM_APP, value: {{ quote . }}}
            {{- end }}
            {{- range $name, $server := $servers }}
            {{- with include "headroom.server" (dict "name" $name "server" $server) | trim }}
            {{- nindent 12 . }}
            {{- end }}
            {{- end }}
            {{- if eq (.Values.kind | default "celery") "sidekiq" }}
            - {name: HEADROOM_KIND, value: sidekiq}
            {{- end }}
            - {name: HEADROOM_PEERS, value: "{{ $each.name }}.{{ .Release.Namespace }}.svc:8080"}
            {{- $webhooks := ternary (dig "replicas" 2 (.Values.webhook | default dict)) 0 (and (eq (.Values.webhook).enabled true) (eq $each.app "")) }}
            - {name: HEADROOM_OWN_PODS, value: {{ add .Values.replicas $webhooks | quote }}}
            {{- if .Values.exposeApi }}
            - {name: HEADROOM_EXPOSE_API, value: "true"}
            {{- end }}
            {{- with .Values.transportOptions }}
            - {name: HEADROOM_TRANSPORT_OPTIONS, value: {{ toJson . | quote }}}
            {{- end }}
            {{- with .Values.workerNamespaces }}
            - {name: HEADROOM_WORKER_NAMESPACES, value: {{ join "," . | quote }}}
            {{- end }}
            {{- with .Values.deletionCost.namespaces }}
            - {name: HEADROOM_DELETION_COST_NAMESPACES, value: {{ join "," . | quote }}}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: HEADROOM_GRPC_CERT_FILE, value: /etc/headroom/tls/tls.crt}
            - {name: HEADROOM_GRPC_KEY_FILE, value: /etc/headroom/tls/tls.key}
            {{- end }}
            {{- if .Values.tls.mutual }}
            - {name: HEADROOM_GRPC_CLIENT_CA_FILE, value: /etc/headroom/tls/ca.crt}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 6000}
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml ($each.resources | default .Values.resources) | nindent 12 }}
          volumeMounts:
            {{- if .Values.apps }}
            - {name: apps, mountPath: /etc/headroom/apps, readOnly: true}
            {{- end }}
            {{- range $name, $server := $servers }}
            {{- if $server.passwordKey }}
            - {name: {{ $name }}, mountPath: /etc/headroom/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/headroom/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if .Values.apps }}
        - {name: apps, configMap: {name: {{ include "headroom.name" . }}}}
        {{- end }}
        {{- range $name, $server := $servers }}
        {{- if $server.passwordKey }}
        - name: {{ $name }}
          secret:
            secretName: {{ quote $server.secretName }}
            items: [{key: {{ quote $server.passwordKey }}, path: password}]
        {{- end }}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
