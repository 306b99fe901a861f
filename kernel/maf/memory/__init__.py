"""Working, long-term and profile memory, each a MemoryStore of one agent and one user."""

from maf.memory.tiers import Memory, Tier, Turn

__all__ = ["Memory", "Tier", "Turn"]
