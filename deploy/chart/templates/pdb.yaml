{{- if .Values.podDisruptionBudget }}
{{- range $each := include "headroom.aggregators" . | fromJsonArray }}
{{- with $ }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "headroom.metadataOf" (dict "root" $ "name" $each.name) | nindent 2 }}
spec:
  maxUnavailable: 1
  # While Redis is away no replica is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $each.selector | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
