# A released chart has its own image here. From a clone, build the Dockerfile and name yours.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Several apps, by name, in place of kind, redis, broker, workerNamespaces, transportOptions and keyPrefix below.
#   shop:
#     namespaces: [shop]
#     # As `redis` and `broker` below, but each Secret stays in the app's first namespace, or in secretNamespace.
#     redis: {secretName: redis, urlKey: url}
#   forum:
#     namespaces: [forum]
#     kind: sidekiq
#     redis: {url: "redis://redis.forum.svc:6379/0"}
#     # Optional, as are keyPrefix and transportOptions: more flags for the aggregator and the webhook, as keys.
#     flags: {stuck-seconds: 600}
#     webhook: {graceSeconds: 900}
#     # Aggregators of its own, for an app too large to share them. They may have their own `resources`.
#     dedicated: true
apps: {}

# For one app. Its workers': celery or sidekiq.
kind: celery

# The Redis that holds Headroom's state. Give `url`, or `urlKey` in the Secret.
redis:
  # With no password in it. It may use $(REDIS_HOST), $(REDIS_PORT) and $(REDIS_USERNAME) from the keys below.
  url: ""
  secretName: ""
  urlKey: ""
  hostKey: ""
  portKey: ""
  usernameKey: ""
  # Mounted as a file, so that it may be rotated with no restart.
  passwordKey: ""

# Celery's broker, unless it is that same Redis. Likewise, with $(BROKER_HOST) and so on.
broker:
  url: ""
  secretName: ""
  urlKey: ""
  hostKey: ""
  portKey: ""
  usernameKey: ""
  passwordKey: ""
  # RabbitMQ's management API.
  managementUrl: ""
  managementUrlKey: ""

# The workers' namespaces, or ["*"] for all. There, idle pods go first in a scale-in, pods with long tasks
# are marked against eviction, a lost node's tasks are recovered, and ScaledObjects are read. Each gets a Role
# to list ScaledObjects, and to list and patch pods, which Kubernetes cannot narrow to their metadata.
workerNamespaces: []

# Within workerNamespaces, injects the workers of a namespace, and the pods, that have the label
# celery-headroom/inject: "true", and checks the ScaledObjects. It may list the LimitRanges there, and get
# Deployments and StatefulSets.
webhook:
  enabled: false
  # The sidecars' Redis, if `redis.url` does not resolve from their namespaces or has $(VARIABLES).
  # The Secret in `redis.secretName` must be in each of those namespaces too.
  redisUrl: ""
  # For pods that have Kubernetes' default of 30 s.
  graceSeconds: 600
  # keep or replace a worker's own. A hook that is kept runs before the drain.
  ownProbes: keep
  ownPrestop: keep
  # Any other flags of `headroom webhook`, such as ["--prefetch=keep"].
  extraArgs: []
  # Have cert-manager issue the certificate. Otherwise the webhook makes and rotates its own.
  certManager: false
  replicas: 2
  timeoutSeconds: 3
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 256Mi}

# The aggregator's. For SQS, {eks.amazonaws.com/role-arn: ARN} gives it a role.
serviceAccount:
  annotations: {}

# Celery's broker_transport_options.
transportOptions: {}
keyPrefix: headroom
# Any other flags of `headroom aggregator`, such as ["--order=reports=active"]. With `apps`, an app's own flags
# go under its `flags`.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# By name. Each takes any of scaledObjectDefaults, and `namespace`, `target`, `pool`, `queues`,
# `queueTargets` and `app`.
#   mail-worker: {queues: [mail], targetWaitSeconds: 5, maxReplicas: 20}
#   worker: {targetWaitSeconds: 30, queueTargets: {mail: 5, reports: 300}}
scaledObjects: {}
scaledObjectDefaults:
  # Or StatefulSet, or Rollout.
  kind: Deployment
  targetWaitSeconds: 10
  minReplicas: 0
  maxReplicas: 10
  # At least this many, while the aggregator has no answer. With 0, the pool keeps its size.
  fallbackReplicas: 1
  cooldownSeconds: 300
  # AverageValue, except in the mode Load.
  metricType: ""
  # More trigger metadata, such as another `mode`.
  metadata: {}
  # More of KEDA's triggers, such as a cron for a launch that is known ahead.
  triggers: []
  # The planner does its own holding, and unless scaleUp has policies, gets all of its pods in one step.
  # A ScaledObject in another mode keeps the HPA's steps, and has a window of 300 s in place of this 30.
  behavior:
    scaleUp: {stabilizationWindowSeconds: 0}
    scaleDown: {stabilizationWindowSeconds: 30}

# Namespaces in which only idle pods go first, with a Role only to patch pods.
deletionCost:
  namespaces: []

# Namespaces in which only a lost node's tasks are recovered, with a Role only to get pods.
recovery:
  namespaces: []

# For KEDA's port.
tls:
  # With tls.crt, tls.key and ca.crt, for the Service's name, as in headroom.NAMESPACE.svc. It may be rotated.
  # With `apps` it must name each app's Service too, as *.NAMESPACE.svc does.
  secretName: ""
  # Require a client certificate from that CA.
  mutual: false
  # In each ScaledObject's namespace: ca.crt, and if mutual also tls.crt and tls.key. By default, the same name.
  kedaSecretName: ""

# Let other pods read the dashboard and the API, which have no login: put your own in front.
exposeApi: false

networkPolicy:
  enabled: false
  # Who may call KEDA's port.
  grpcFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: keda}
  # Who may call the HTTP port. The replicas, the kubelet's probes and port-forward need no rule.
  httpFrom: []
  # If any are given, all other egress but to DNS and the replicas is denied. Cover Redis, the broker and,
  # for workerNamespaces, deletionCost and recovery, Kubernetes' API.
  egress: []

# For the Prometheus Operator. With a NetworkPolicy, list Prometheus in httpFrom.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
# Installs the alerts, which need the ServiceMonitor or another scrape.
prometheusRule:
  enabled: false
  labels: {}

replicas: 2
resources:
  # Enough for a few dozen pods. For 5,000, ask for 600m and 320Mi: see docs/reference/performance.md.
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
podDisruptionBudget: true
# The image's own user is 65532. OpenShift assigns another.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
fullnameOverride: ""
