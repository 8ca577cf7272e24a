{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $replicas := dict "podSelector" (dict "matchLabels" (include "headroom.selector" $ | fromYaml)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "headroom.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "headroom.selector" $ | nindent 6 }}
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
