# kubectl apply -k deploy/example-with-tap
# Name your image in ../example. See docs/how-to/add-to-workloads.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../example
patches:
  - path: worker.yaml
