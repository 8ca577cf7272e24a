{{- $name := include "headroom.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "headroom.metadata" . | nindent 2 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- $namespaces := include "headroom.namespaces" . | fromJsonArray }}
{{- $grants := dict
  "workers" (list (list "list" "patch") $namespaces)
  "deletion-cost" (list (list "patch") .Values.deletionCost.namespaces)
  "recovery" (list (list "get") (.Values.recovery).namespaces) }}
{{- range $job, $grant := $grants }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (first $grant)) }}
{{- if eq $job "workers" }}
{{- $rules = append $rules (dict "apiGroups" (list "keda.sh") "resources" (list "scaledobjects") "verbs" (list "list")) }}
{{- end }}
{{- range last $grant }}
{{- $role := printf "%s.%s.%s" $name $.Release.Namespace $job }}
{{- include "headroom.grant" (dict "root" $ "account" $name "role" $role "namespace" . "rules" $rules) }}
{{- end }}
{{- end }}
