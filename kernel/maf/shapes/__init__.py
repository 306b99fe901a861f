"""The shapes that agents work in."""

from maf.shapes.pipeline import Pipeline
from maf.shapes.ring import TokenRing
from maf.shapes.router import Router

__all__ = ["Pipeline", "Router", "TokenRing"]
