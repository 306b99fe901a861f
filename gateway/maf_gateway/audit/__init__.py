"""The audit: what a record holds, and how chains are searched, verified and pruned."""
