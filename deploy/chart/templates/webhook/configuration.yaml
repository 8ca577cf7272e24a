{{- if (.Values.webhook).enabled }}
{{- $name := include "headroom.webhook.name" . }}
{{- $key := "celery-headroom/inject" }}
{{- $yes := list "true" "enabled" }}
{{- $namespaces := include "headroom.namespaces" . | fromJsonArray }}
{{- if not $namespaces }}
{{- fail "the webhook injects only this release's namespaces: list them in workerNamespaces, or give [\"*\"] if this is the cluster's only release" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}.{{ .Release.Namespace }}
  labels: {{- include "headroom.webhook.labels" . | nindent 4 }}
  {{- if .Values.webhook.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
# An object matches at most one of these, so it waits for at most one timeout.
webhooks:
  {{- range $by := list "namespace" "label" "annotation" }}
  - name: {{ $by }}.celery-headroom.local
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds | default 3 }}
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ quote $.Release.Namespace }}
        path: {{ ternary "/mutate/namespace" "/mutate" (eq $by "namespace") }}
        port: 443
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ quote $.Release.Namespace }}]}
        - {key: {{ $key }}, operator: {{ ternary "In" "NotIn" (eq $by "namespace") }}, values: {{ toJson $yes }}}
        {{- if not (has "*" $namespaces) }}
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}
        {{- end }}
    {{- if ne $by "namespace" }}
    objectSelector:
      matchExpressions:
        - {key: {{ $key }}, operator: {{ ternary "Exists" "DoesNotExist" (eq $by "label") }}}
    {{- end }}
    {{- if eq $by "annotation" }}
    matchConditions:
      - name: annotated
        expression: has(object.metadata.annotations) && object.metadata.annotations.exists(key, key.startsWith("celery-headroom/"))
    {{- end }}
  {{- end }}
  - name: scaledobject.celery-headroom.local
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds | default 3 }}
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, path: /mutate/scaledobject, port: 443}
    rules:
      - {apiGroups: [keda.sh], apiVersions: [v1alpha1], resources: [scaledobjects], operations: [CREATE, UPDATE], scope: Namespaced}
    {{- if not (has "*" $namespaces) }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}
    {{- end }}
    # The chart's own are whole, and may have no fallback on purpose.
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [headroom]}
{{- end }}
