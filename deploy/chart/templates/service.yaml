{{- range $each := include "headroom.aggregators" . | fromJsonArray }}
{{- with $ }}
---
apiVersion: v1
kind: Service
metadata: {{- include "headroom.metadataOf" (dict "root" $ "name" $each.name) | nindent 2 }}
spec:
  # Headless, so that KEDA uses every replica.
  clusterIP: None
  # KEDA's fallback starts only if GetMetricSpec still answers, as it does while Redis is away.
  publishNotReadyAddresses: true
  selector: {{- toYaml $each.selector | nindent 4 }}
  ports:
    - {name: grpc, port: 6000, appProtocol: {{ ternary "grpc" "tls" (empty .Values.tls.secretName) }}}
    - {name: http, port: 8080, appProtocol: http}
{{- end }}
{{- end }}
