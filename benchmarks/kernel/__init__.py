"""The kernel's CPU per step, beside other agent frameworks on the same work."""
