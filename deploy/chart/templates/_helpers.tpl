{{- define "headroom.name" -}}
{{- $name := ternary .Release.Name (printf "%s-headroom" .Release.Name) (contains "headroom" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "headroom.host" -}}
{{ include "headroom.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "headroom.address" -}}
{{ include "headroom.host" . }}:6000
{{- end }}

{{- define "headroom.selector" -}}
app.kubernetes.io/name: headroom
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "headroom.labels" -}}
{{ include "headroom.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "headroom.metadata" -}}
name: {{ include "headroom.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "headroom.labels" . | nindent 2 }}
{{- end }}

{{- /* The variables for one server. Takes its name and its values. The parts come first, as a URL may use them. */}}
{{- define "headroom.server" -}}
{{- $prefix := upper .name }}
{{- $server := .server }}
{{- if and $server.url $server.urlKey }}
{{- fail (printf "give %s.url or %s.urlKey, not both" .name .name) }}
{{- end }}
{{- if and $server.url (not (regexMatch "://|\\$\\(" $server.url)) }}
{{- fail (printf "%s.url should be a URL, like redis://redis:6379/0" .name) }}
{{- end }}
{{- $keys := list
  (list (printf "%s_HOST" $prefix) $server.hostKey)
  (list (printf "%s_PORT" $prefix) $server.portKey)
  (list (printf "%s_USERNAME" $prefix) $server.usernameKey)
  (list (printf "HEADROOM_%s_URL" $prefix) $server.urlKey)
  (list "HEADROOM_MANAGEMENT_URL" $server.managementUrlKey) }}
{{- $missing := printf "%s.secretName is required with a key in it" .name }}
{{- range $pair := $keys }}
{{- with last $pair }}
- name: {{ first $pair }}
  valueFrom:
    secretKeyRef: {name: {{ required $missing $server.secretName | quote }}, key: {{ quote . }}}
{{- end }}
{{- end }}
{{- with $server.url }}
- {name: HEADROOM_{{ $prefix }}_URL, value: {{ quote . }}}
{{- end }}
{{- with $server.managementUrl }}
- {name: HEADROOM_MANAGEMENT_URL, value: {{ quote . }}}
{{- end }}
{{- if $server.passwordKey }}
{{- $_ := required $missing $server.secretName }}
- {name: HEADROOM_{{ $prefix }}_PASSWORD_FILE, value: /etc/headroom/{{ .name }}/password}
{{- end }}
{{- end }}

{{- /* What the specs of all of our pods share. */}}
{{- define "headroom.placement" -}}
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- /* What all of our containers share. */}}
{{- define "headroom.container" -}}
image: {{ required "set image: use a released chart, or build the Dockerfile and push it" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "headroom.webhook.name" -}}
{{ include "headroom.name" . | trunc 55 | trimSuffix "-" }}-webhook
{{- end }}

{{- define "headroom.webhook.selector" -}}
app.kubernetes.io/name: headroom-webhook
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "headroom.webhook.labels" -}}
{{ merge (include "headroom.webhook.selector" . | fromYaml) (include "headroom.labels" . | fromYaml) | toYaml }}
{{- end }}

{{- define "headroom.webhook.metadata" -}}
name: {{ include "headroom.webhook.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "headroom.webhook.labels" . | nindent 2 }}
{{- end }}

{{- /* A Role and its binding. Takes the root, an account, a role's name, a namespace or "*", and rules. */}}
{{- define "headroom.grant" -}}
{{- $scope := ternary "Cluster" "" (eq .namespace "*") }}
{{- $metadata := dict "name" .role "labels" (include "headroom.labels" .root | fromYaml) }}
{{- if not $scope }}
{{- $_ := set $metadata "namespace" .namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $scope }}Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $scope }}RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $scope }}Role, name: {{ .role }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}
