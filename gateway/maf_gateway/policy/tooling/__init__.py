"""What the people who own a policy do with it offline: test, explain, simulate and check."""
