"""The gateway's speed: `python -m benchmarks.gateway`, and `python -m benchmarks.gateway.soak`."""

from benchmarks.gateway.launch import start_mock_server

__all__ = ["start_mock_server"]
