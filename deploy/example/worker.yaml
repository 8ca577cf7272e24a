apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  # No replicas: KEDA owns that field.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      terminationGracePeriodSeconds: 60
      # Lets the sidecar see and signal the worker. Both also need the same user and group.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: headroom
          image: headroom
          args: [sidecar]
          # A native sidecar. Before Kubernetes 1.29, move it to `containers` and drop this line.
          restartPolicy: Always
          env:
            - {name: HEADROOM_REDIS_URL, value: "redis://redis:6379/0"}
            - {name: HEADROOM_RUN_DIR, value: /run/headroom}
            - {name: HEADROOM_POOL, value: worker}
            - {name: HEADROOM_GRACE_SECONDS, value: "60"} # As terminationGracePeriodSeconds.
            - name: HEADROOM_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: HEADROOM_POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: HEADROOM_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          # No liveness probe: the kubelet would end the sidecar with SIGTERM, which starts a drain.
          startupProbe:
            exec:
              command: [sh, -c, test -e /run/headroom/uid]
            periodSeconds: 1
            failureThreshold: 120
          # No CPU limit, which would only slow its start.
          resources:
            requests: {cpu: 5m, memory: 64Mi}
            limits: {memory: 128Mi}
          volumeMounts:
            - {name: headroom, mountPath: /run/headroom}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          # Stands in for your own image, which needs nothing of Headroom's. This one happens to have Celery.
          image: headroom
          workingDir: /app
          # A shell without `exec` swallows SIGTERM. The drain reaches Celery all the same.
          command: [sh, -c, "celery -A tasks worker --concurrency 4; echo stopped"]
          env:
            - {name: CELERY_BROKER_URL, value: "redis://redis:6379/0"}
          readinessProbe:
            httpGet: {path: /readyz, port: 8790}
            periodSeconds: 2
            timeoutSeconds: 2
          # Only the sidecar's explicit verdict restarts the worker, never its absence.
          livenessProbe:
            exec:
              command: [/run/headroom/bin/sh, -c, "test ! -e /run/headroom/stuck"]
            timeoutSeconds: 30
          lifecycle:
            preStop:
              exec:
                command: [/run/headroom/bin/sh, /run/headroom/prestop]
          resources:
            requests: {cpu: 100m, memory: 192Mi}
          volumeMounts:
            - {name: app, mountPath: /app}
            - {name: tmp, mountPath: /tmp}
            - {name: headroom, mountPath: /run/headroom}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: app
          configMap: {name: app}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        - name: headroom
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
