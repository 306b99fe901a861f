"""`maf demo`, in which three agents produce a daily report through a real gateway."""
