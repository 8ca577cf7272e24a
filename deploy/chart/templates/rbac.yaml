{{- $name := include "headroom.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "headroom.metadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- $grants := dict "deletion-cost" (list "patch" .Values.deletionCost.namespaces) "recovery" (list "get" (.Values.recovery).namespaces) }}
{{- range $job, $grant := $grants }}
{{- range last $grant }}
{{- $role := printf "%s.%s.%s" $name $.Release.Namespace $job }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}
  namespace: {{ quote . }}
  labels: {{- include "headroom.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [{{ first $grant }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
  namespace: {{ quote . }}
  labels: {{- include "headroom.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
