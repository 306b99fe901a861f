"""The MAF tool gateway. Its public surface is the `maf-gateway` command and its HTTP routes."""
