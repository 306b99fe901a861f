"""Finds personal data in what a call carries, and keeps it out of the audit."""
