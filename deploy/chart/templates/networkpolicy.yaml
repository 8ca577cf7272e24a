{{- range $each := include "headroom.aggregators" . | fromJsonArray }}
{{- with $.Values.networkPolicy }}
{{- if .enabled }}
{{- $replicas := dict "podSelector" (dict "matchLabels" $each.selector) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "headroom.metadataOf" (dict "root" $ "name" $each.name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- toYaml $each.selector | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  # A rule with no peers would admit everyone.
  ingress:
    {{- range $port, $peers := dict "grpc" .grpcFrom "http" (prepend (.httpFrom | default list) $replicas) }}
    {{- with $peers }}
    - ports: [{port: {{ $port }}}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- end }}
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - {ports: [{port: http}], to: [{{ toJson $replicas }}]}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
