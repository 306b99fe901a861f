"""For users' own tests."""

from maf.models.scripted import ScriptedModel
from maf.replaying import Divergence, replay
from maf.traces.files import read_trace

__all__ = ["Divergence", "ScriptedModel", "read_trace", "replay"]
