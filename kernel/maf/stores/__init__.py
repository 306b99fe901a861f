"""Where sessions and tasks are kept."""
