{{- /* Stops an uninstall while a task is parked, since nothing would be left to show or requeue it. */}}
{{- $redis := .Values.redis }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "headroom.name" . | trunc 45 | trimSuffix "-" }}-no-task-is-parked
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "headroom.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 120
  template:
    metadata:
      # A mesh's proxy would keep the Job from ending.
      annotations: {sidecar.istio.io/inject: "false", linkerd.io/inject: disabled}
      labels: {{- toYaml .Values.podLabels | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "headroom.name" . }}
      automountServiceAccountToken: {{ not (empty .Values.apps) }}
      enableServiceLinks: false
      {{- include "headroom.placement" . | nindent 6 }}
      containers:
        - name: check
          {{- include "headroom.container" . | nindent 10 }}
          args: [parked, check]
          env:
            {{- if .Values.apps }}
            - {name: HEADROOM_APPS, value: /etc/headroom/apps/apps.yaml}
            {{- end }}
            - {name: HEADROOM_KEY_PREFIX, value: {{ quote .Values.keyPrefix }}}
            {{- include "headroom.server" (dict "name" "redis" "server" $redis) | trim | nindent 12 }}
            {{- with .Values.transportOptions }}
            - {name: HEADROOM_TRANSPORT_OPTIONS, value: {{ toJson . | quote }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- if .Values.apps }}
            - {name: apps, mountPath: /etc/headroom/apps, readOnly: true}
            {{- end }}
            {{- if $redis.passwordKey }}
            - {name: redis, mountPath: /etc/headroom/redis, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if .Values.apps }}
        - {name: apps, configMap: {name: {{ include "headroom.name" . }}}}
        {{- end }}
        {{- if $redis.passwordKey }}
        - name: redis
          secret:
            secretName: {{ quote $redis.secretName }}
            items: [{key: {{ quote $redis.passwordKey }}, path: password}]
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
