# Two sets of values, which between them set all that the released chart has.
# Each text that is free has "set" in it, and each number is over 700, so that they can be found when rendered.
image: set-image
imagePullPolicy: Never
imagePullSecrets: [{name: set-pull-secret}]
redis:
  url: redis://set-redis/0
  secretName: set-redis-secret
  hostKey: set-redis-host
  portKey: set-redis-port
  usernameKey: set-redis-username
  passwordKey: set-redis-password
broker:
  url: amqp://set-broker
  secretName: set-broker-secret
  hostKey: set-broker-host
  portKey: set-broker-port
  usernameKey: set-broker-username
  passwordKey: set-broker-password
  managementUrl: http://set-management
transportOptions: {global_keyprefix: set-global-prefix}
keyPrefix: set-prefix
extraArgs: [--order=set-queue=active]
extraEnv: [{name: EXTRA, value: set-env}]
extraVolumes: [{name: extra, secret: {secretName: set-volume}}]
extraVolumeMounts: [{name: extra, mountPath: /set-mount}]
scaledObjects:
  set-own:
    kind: StatefulSet
    namespace: set-own-namespace
    target: set-own-target
    pool: set-own-pool
    queues: [set-own-queue]
    targetWaitSeconds: 701
    minReplicas: 702
    fallbackReplicas: 703
    maxReplicas: 704
    cooldownSeconds: 705
    metricType: Value
    metadata: {taskSeconds: 706}
    triggers: [{type: cron, metadata: {timezone: set-own-zone}}]
    behavior: {scaleDown: {stabilizationWindowSeconds: 707}}
  set-usual: {}
scaledObjectDefaults:
  kind: Deployment
  namespace: set-usual-namespace
  target: set-usual-target
  pool: set-usual-pool
  queues: [set-usual-queue]
  targetWaitSeconds: 711
  minReplicas: 712
  fallbackReplicas: 713
  maxReplicas: 714
  cooldownSeconds: 715
  metricType: AverageValue
  metadata: {taskSeconds: 716}
  triggers: [{type: cron, metadata: {timezone: set-usual-zone}}]
  behavior: {scaleDown: {stabilizationWindowSeconds: 717}}
deletionCost: {namespaces: [set-costs]}
recovery: {namespaces: [set-recovery]}
workerNamespaces: [set-workers]
webhook:
  enabled: true
  redisUrl: redis://set-sidecars-redis/0
  graceSeconds: 731
  ownProbes: replace
  ownPrestop: replace
  extraArgs: [--key-prefix=set-webhook-flag]
  certManager: true
  replicas: 732
  timeoutSeconds: 7
  resources: {requests: {cpu: 733m}}
tls: {secretName: set-tls, mutual: true, kedaSecretName: set-keda-tls}
networkPolicy:
  enabled: true
  grpcFrom: [{podSelector: {matchLabels: {app: set-grpc}}}]
  httpFrom: [{podSelector: {matchLabels: {app: set-http}}}]
  egress: [{ports: [{port: 721}]}]
serviceMonitor: {enabled: true, interval: 722s, labels: {release: set-monitor}}
replicas: 723
resources: {requests: {cpu: 724m}}
podDisruptionBudget: true
podSecurityContext: {runAsUser: 725}
podAnnotations: {note: set-annotation}
podLabels: {team: set-label}
priorityClassName: set-priority
nodeSelector: {disk: set-node}
tolerations: [{key: set-toleration}]
affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: set-affinity}]}}
fullnameOverride: set-name
enabled: true
global: {}
---
image: set-image
kind: sidekiq
redis: {secretName: set-redis-secret, urlKey: set-redis-url}
broker: {secretName: set-broker-secret, urlKey: set-broker-url, managementUrlKey: set-management-url}
podDisruptionBudget: false
