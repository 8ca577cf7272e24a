{{- /* A mark against eviction would otherwise outlast the aggregator, for as long as its pod lives. */}}
{{- with include "headroom.namespaces" . | fromJsonArray }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "headroom.name" $ | trunc 56 | trimSuffix "-" }}-unmark
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "headroom.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 120
  template:
    metadata:
      # A mesh's proxy would keep the Job from ending.
      annotations: {sidecar.istio.io/inject: "false", linkerd.io/inject: disabled}
      labels: {{- toYaml $.Values.podLabels | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "headroom.name" $ }}
      automountServiceAccountToken: true
      {{- include "headroom.placement" $ | nindent 6 }}
      containers:
        - name: unmark
          {{- include "headroom.container" $ | nindent 10 }}
          args: [unmark, {{ printf "--worker-namespaces=%s" (join "," .) | quote }}]
          resources: {{- toYaml $.Values.resources | nindent 12 }}
{{- end }}
