"""Tasks that several agents share.

A task runs by walking its shape from the top. Each step's outcome is kept under its place in the
shape, so after a hold or a crash the walk is made again, and finished steps are not.
"""
