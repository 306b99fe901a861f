"""The import name of the MAF kernel. It exports nothing in this version."""
