"""The light client: one agent's loop, its harness, and its clients for the gateway and the model.

An agent is also a workflow's step, and `step.py` loads the workflows only once it is used as one.
"""
