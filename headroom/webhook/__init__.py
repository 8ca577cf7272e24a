"""The admission webhook, which gives each labelled pod the wiring of `inject` as Kubernetes makes it."""
