apiVersion: apps/v1
kind: Deployment
metadata:
  name: aggregator
spec:
  replicas: 2
  selector:
    matchLabels: {app: aggregator}
  template:
    metadata:
      labels: {app: aggregator}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aggregator
          image: headroom
          args: [aggregator]
          env:
            - {name: HEADROOM_REDIS_URL, value: "redis://redis:6379/0"}
            - {name: HEADROOM_PEERS, value: "aggregator:8080"}
          ports:
            - {name: grpc, containerPort: 6000}
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: aggregator
spec:
  # Headless, so that KEDA uses both replicas.
  clusterIP: None
  # KEDA's fallback starts only if GetMetricSpec still answers, as it does while Redis is away.
  publishNotReadyAddresses: true
  selector: {app: aggregator}
  ports:
    - {name: grpc, port: 6000}
    - {name: http, port: 8080}
