apiVersion: v2
name: headroom
description: Scale Celery and Sidekiq workers on Kubernetes to meet a wait target, and drain them before they go.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [celery, keda, autoscaling]
