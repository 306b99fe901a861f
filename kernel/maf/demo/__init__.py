"""The daily report, through a real gateway."""
