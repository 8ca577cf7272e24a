"""The jobs that call Kubernetes: deletion costs, marks against eviction, and asking about pods."""
