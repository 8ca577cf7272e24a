"""What the kernel shows of the pod's processes."""
