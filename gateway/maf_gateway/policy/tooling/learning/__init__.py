"""Narrows a policy to the traffic that the audit has recorded."""
