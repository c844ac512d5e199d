"""Jobs as Kubernetes Jobs."""
