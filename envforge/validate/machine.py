"""What a report depends on besides the image."""

from __future__ import annotations

from envforge.engine import Container, Docker

_HARDWARE = """
grep -E '^(model name|flags|Features)' /proc/cpuinfo | sort -u
nvidia-smi --query-gpu=uuid,driver_version --format=csv,noheader 2>&1 || true
"""


def describe_machine(docker: Docker, image: str) -> str:
    """Asked of a container, since the engine may be on another host, or may not hand out that host's GPUs."""
    container = Container(image, gpus=not docker.gpu_refusal(image))
    return f"{docker.identity()}\n{docker.capture(container, _HARDWARE)}"
