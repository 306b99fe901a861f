"""Durable execution of workflows.

A task is one run of a workflow. Each step's result is saved under its step id, which is its path in
the workflow. After a hold or a crash the workflow runs again from the top, and finished steps
return their saved results.
"""
