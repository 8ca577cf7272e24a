{{- /* Nothing here is random, so the chart renders the same each time. */}}
{{- if (.Values.webhook).enabled }}
{{- $name := include "headroom.webhook.name" . }}
{{- if .Values.webhook.certManager }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "headroom.webhook.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "headroom.webhook.metadata" . | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {name: {{ $name }}}
{{- else }}
# The webhook fills this in, and the caBundle of its configuration.
apiVersion: v1
kind: Secret
metadata: {{- include "headroom.webhook.metadata" . | nindent 2 }}
{{- $role := printf "%s.%s" $name .Release.Namespace }}
{{- $verbs := list "get" "patch" }}
{{- $secret := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list $name) "verbs" $verbs }}
{{- $configuration := dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations") "resourceNames" (list $role) "verbs" $verbs }}
{{- range $namespace, $rule := dict .Release.Namespace $secret "*" $configuration }}
{{- include "headroom.grant" (dict "root" $ "account" $name "role" $role "namespace" $namespace "rules" (list $rule)) }}
{{- end }}
{{- end }}
{{- end }}
