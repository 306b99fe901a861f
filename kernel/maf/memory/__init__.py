"""Working, long-term and profile memory. Each is a MemoryStore for one agent and one user."""

from maf.memory.tiers import Memory, Tier, Turn

__all__ = ["Memory", "Tier", "Turn"]
