apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef:
    name: worker
  minReplicaCount: 0
  maxReplicaCount: 10
  # Otherwise KEDA takes a new, idle workload to zero at once.
  initialCooldownPeriod: 300
  fallback:
    failureThreshold: 6
    replicas: 1
    behavior: currentReplicasIfHigher
  advanced:
    horizontalPodAutoscalerConfig:
      # The planner does its own holding, and a forecast needs all of its pods at once.
      behavior:
        scaleUp: {policies: [{type: Pods, value: 10, periodSeconds: 15}]}
        scaleDown: {stabilizationWindowSeconds: 30}
  triggers:
    - type: external-push
      metricType: AverageValue
      metadata:
        scalerAddress: aggregator.headroom-example.svc:6000
        mode: TargetWait
        queue: celery
        pool: worker
        targetWaitSeconds: "10"
