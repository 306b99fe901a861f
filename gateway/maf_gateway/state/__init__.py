"""What the checks and the admin services keep in the stores."""
