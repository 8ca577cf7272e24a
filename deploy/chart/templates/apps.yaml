{{- if .Values.apps }}
{{- /* The aggregators follow this as it changes, so an app comes and goes with no restart of the others. */}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "headroom.metadata" . | nindent 2 }}
data:
  apps.yaml: | {{- include "headroom.appsFile" . | nindent 4 }}
{{- $account := include "headroom.name" . }}
{{- range $name, $it := .Values.apps }}
{{- $secrets := list }}
{{- if $it }}
{{- $keys := omit (include "headroom.app.keys" (dict "root" $ "app" $name "it" $it) | fromYaml) "webhook" }}
{{- range regexFindAll `\$\([a-z0-9.-]+:` (toJson $keys) -1 }}
{{- $secrets = append $secrets (trimAll "$(:" .) }}
{{- end }}
{{- end }}
{{- with uniq $secrets }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" . "verbs" (list "get")) }}
{{- $namespace := include "headroom.app.secretNamespace" (dict "root" $ "it" $it) }}
{{- $role := printf "%s.%s.secrets.%s" $account $.Release.Namespace $name }}
{{- include "headroom.grant" (dict "root" $ "account" $account "role" $role "namespace" $namespace "rules" $rules) }}
{{- end }}
{{- if and $it (not $it.dedicated) }}
---
# This app's own address, which stays the same should it be given aggregators of its own.
apiVersion: v1
kind: Service
metadata: {{- include "headroom.metadataOf" (dict "root" $ "name" (include "headroom.app.name" (dict "root" $ "app" $name))) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "headroom.selector" $ | nindent 4 }}
  ports:
    - {name: grpc, port: 6000, appProtocol: {{ ternary "grpc" "tls" (empty $.Values.tls.secretName) }}}
{{- end }}
{{- end }}
{{- end }}
