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
