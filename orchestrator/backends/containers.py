"""What CUDA's tests need of a container, under every engine."""

CAPABILITIES = ("SYS_NICE", "SYS_PTRACE")
"""The default seccomp profiles allow some calls only with these: the NUMA calls behind pinned memory pools with the
first, and CUDA IPC's pidfd_getfd with the second. The job's user isn't root, and so doesn't get them itself."""

ANY_DRIVER = {"NVIDIA_DISABLE_REQUIRE": "1"}
"""NVIDIA's images refuse to start on a driver older than their own toolkit, which a job may not even use. Placement
has checked the driver against the job's CUDA, and a new toolkit on an older driver is a case worth testing."""
