"""Helpers for testing agents: a scripted model and trace replay."""

from maf.agent.models.scripted import ScriptedModel
from maf.testing.replayer import Divergence, replay
from maf.traces.files import read_trace

__all__ = ["Divergence", "ScriptedModel", "read_trace", "replay"]
