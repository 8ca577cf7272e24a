# kubectl apply -k deploy/example    (needs KEDA; see docs/how-to/install-and-upgrade.md)
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: headroom-example
resources:
  - namespace.yaml
  - redis.yaml
  - aggregator.yaml
  - worker.yaml
  - scaledobject.yaml
configMapGenerator:
  - name: app
    files: [tasks.py]
images:
  # No image is published: build the Dockerfile, and name yours here.
  - name: headroom
    newName: headroom
    newTag: dev
