{{- /* Every namespace that has workers: workerNamespaces, and those of the apps. As JSON. */}}
{{- define "headroom.namespaces" -}}
{{- $all := .Values.workerNamespaces | default list }}
{{- range .Values.apps }}
{{- $all = concat $all ((.).namespaces | default list) }}
{{- end }}
{{- ternary (list "*") (uniq $all | sortAlpha) (has "*" $all) | toJson }}
{{- end }}

{{- /* The name of an app's Service, and of its Deployment if it has its own. Takes the root and its name. */}}
{{- define "headroom.app.name" -}}
{{- $name := printf "%s-%s" (include "headroom.name" .root) .app }}
{{- if or (gt (len $name) 63) (eq .app "webhook") }}
{{- fail (printf "apps.%s cannot have the Service %s: give the app another name, or a shorter one" .app $name) }}
{{- end }}
{{- $name }}
{{- end }}

{{- /* Where an app's Secrets are. Takes the root and its values. */}}
{{- define "headroom.app.secretNamespace" -}}
{{- .it.secretNamespace | default (without .it.namespaces "*" | first) | default .root.Release.Namespace }}
{{- end }}

{{- /* The keys of the file of apps for one server, as JSON. Takes a name for messages, its kind, and its values. */}}
{{- define "headroom.app.server" -}}
{{- $server := .server | default dict }}
{{- $at := printf "apps.%s.%s" .app .name }}
{{- if and $server.url $server.urlKey }}
{{- fail (printf "give %s.url or %s.urlKey, not both" $at $at) }}
{{- end }}
{{- $from := dict }}
{{- range $key := list "urlKey" "hostKey" "portKey" "usernameKey" "passwordKey" "managementUrlKey" }}
{{- with get $server $key }}
{{- $_ := set $from $key (printf "$(%s:%s)" (required (printf "%s.secretName is required with a key in it" $at) $server.secretName) .) }}
{{- end }}
{{- end }}
{{- $keys := dict
  (printf "%s-url" .name) ($from.urlKey | default $server.url)
  (printf "%s-password" .name) $from.passwordKey
  "management-url" ($from.managementUrlKey | default $server.managementUrl) }}
{{- $given := dict }}
{{- range $key, $text := $keys }}
{{- if $text }}
{{- range $part := list "host" "port" "username" }}
{{- with get $from (printf "%sKey" $part) }}
{{- $text = replace (printf "$(%s_%s)" $.name $part | upper) . $text }}
{{- end }}
{{- end }}
{{- $_ := set $given $key $text }}
{{- end }}
{{- end }}
{{- toJson $given }}
{{- end }}

{{- /* An app's flags or its webhook's, under the names that the programs have. Takes where they are, and them. */}}
{{- define "headroom.app.flags" -}}
{{- $known := dict
  "flags" "ask-workers broker-password broker-password-file broker-url control-exchange deletion-cost-namespaces event-exchange key-prefix kind management-url order overtake-seconds protect-seconds queue-map ranker redis-password redis-password-file redis-url requeue-parked schedule-lead-seconds seed-durations stale-seconds stuck-seconds transport-options watch worker-namespaces"
  "webhook" "grace-seconds image image-pull-secrets image-pythonpath keep-messages key-prefix kind mount native own-prestop own-probes pids prefetch redis-password-secret redis-url redis-url-secret shell sidecar-cpu sidecar-cpu-limit sidecar-memory sidecar-memory-limit sidekiq-timeout tap transport-options user" }}
{{- $flags := dict }}
{{- range $key, $value := get .it .part | default dict }}
{{- $flag := trimAll "-" $key | kebabcase }}
{{- /* A wrong one would stop every app, and only once a pod is replaced. */}}
{{- if not (has $flag (get $known $.part | splitList " ")) }}
{{- fail (printf "apps.%s.%s has no key %s. Its keys are: %s" $.app $.part $key (get $known $.part)) }}
{{- end }}
{{- $_ := set $flags $flag $value }}
{{- end }}
{{- toYaml $flags }}
{{- end }}

{{- /* One app's keys in the file of apps. Takes the root, its name and its values. */}}
{{- define "headroom.app.keys" -}}
{{- $it := .it }}
{{- $keys := dict "kind" ($it.kind | default "celery") "namespaces" $it.namespaces "key-prefix" ($it.keyPrefix | default "headroom") }}
{{- $_ := set $keys "secret-namespace" (include "headroom.app.secretNamespace" .) }}
{{- range $server := list "redis" "broker" }}
{{- $keys = merge $keys (include "headroom.app.server" (dict "app" $.app "name" $server "server" (get $it $server)) | fromJson) }}
{{- end }}
{{- with $it.transportOptions }}
{{- $_ := set $keys "transport-options" . }}
{{- end }}
{{- $service := include "headroom.app.name" . }}
{{- if $it.dedicated }}
{{- $_ := set $keys "served-at" (printf "%s.%s.svc:6000" $service .root.Release.Namespace) }}
{{- end }}
{{- range $flag, $value := include "headroom.app.flags" (merge (dict "part" "flags") .) | fromYaml }}
{{- $_ := set $keys $flag $value }}
{{- end }}
{{- $webhook := include "headroom.app.flags" (merge (dict "part" "webhook") .) | fromYaml }}
{{- with $webhook }}
{{- $_ := set $keys "webhook" . }}
{{- end }}
{{- $url := required (printf "set apps.%s.redis.url, or its secretName and urlKey" .app) (get $keys "redis-url") }}
{{- $written := regexReplaceAll `\$\([^()]*\)` (toJson $keys) "" }}
{{- if regexMatch `://[^/ "]*:[^/ "]+@|password=[^"\\]|password\\?": ?(\\?"[^"\\]|[0-9])` $written }}
{{- fail (printf "a password of apps.%s would be readable in a ConfigMap: put it in a Secret, and name that with secretName and urlKey or passwordKey, or as $(SECRET:KEY)" .app) }}
{{- end }}
{{- $forPods := dig "redis-url" $url $webhook }}
{{- if and (.root.Values.webhook).enabled (not (get $webhook "redis-url-secret")) (contains "$(" $forPods) (not (regexMatch `^\$\([^()]+:[^()]+\)$` $forPods)) }}
{{- fail (printf "the webhook writes an app's Redis URL into its pods: give apps.%s.webhook.redisUrl, with no $(VARIABLE) in it" .app) }}
{{- end }}
{{- toYaml $keys }}
{{- end }}

{{- /* The file that --apps names, for the aggregators and the webhook. It holds no password. */}}
{{- define "headroom.appsFile" -}}
{{- $file := dict }}
{{- $stores := dict }}
{{- if or .Values.broker.url .Values.broker.urlKey .Values.redis.url .Values.redis.urlKey .Values.workerNamespaces .Values.deletionCost.namespaces .Values.transportOptions (ne .Values.keyPrefix "headroom") (ne .Values.kind "celery") }}
{{- fail "with apps, each has its own kind, redis, broker, keyPrefix, transportOptions and namespaces: move those values under one of them" }}
{{- end }}
{{- range $name, $it := .Values.apps }}
{{- if $it }}
{{- $keys := include "headroom.app.keys" (dict "root" $ "app" $name "it" $it) | fromYaml }}
{{- /* A dedicated app's aggregators do not read the others' Secrets, and so could not tell. */}}
{{- $url := get $keys "redis-url" }}
{{- $store := toJson (list $url (get $keys "key-prefix") (and (contains "$(" $url) (get $keys "secret-namespace")) (and (hasPrefix "sentinel" $url) (get $keys "transport-options"))) }}
{{- with get $stores $store }}
{{- fail (printf "the apps %s and %s have the same Redis and keyPrefix: give one its own" . $name) }}
{{- end }}
{{- $_ := set $stores $store $name }}
{{- $_ := set $file $name $keys }}
{{- end }}
{{- end }}
{{- toYaml $file }}
{{- end }}

{{- /*
The Deployments of aggregators, as JSON: the shared one, and one for each app that is dedicated.
Each has its name, its app if it has one, and the labels that select its pods.
*/}}
{{- define "headroom.aggregators" -}}
{{- $all := list (dict "name" (include "headroom.name" .) "app" "" "selector" (include "headroom.selector" . | fromYaml)) }}
{{- range $name, $it := .Values.apps }}
{{- if ($it).dedicated }}
{{- $selector := dict "app.kubernetes.io/name" "headroom-dedicated" "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/component" $name }}
{{- $all = append $all (dict "name" (include "headroom.app.name" (dict "root" $ "app" $name)) "app" $name "selector" $selector "resources" $it.resources) }}
{{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{- /* The metadata of an object of one of those. Takes the root and its name. */}}
{{- define "headroom.metadataOf" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- include "headroom.labels" .root | nindent 2 }}
{{- end }}
