"""The gateway's speed: `python -m benchmarks.gateway`, and `python -m benchmarks.gateway.soak`."""

from benchmarks.gateway.launch import start_party

__all__ = ["start_party"]
