"""Runs one agent: the loop, its harness, and the clients for the gateway and the model.

Nothing here depends on workflows. The public `Agent` class is also a workflow step, so it is
in `maf.workflows.agent`.
"""
