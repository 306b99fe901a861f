"""What operators and orchestrators do: approvals, kill switches, rollback and tasks."""
