"""Masked records of what each run did. A trace has the same id in the gateway's audit log."""
