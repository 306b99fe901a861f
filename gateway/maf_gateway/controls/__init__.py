"""One module for each control. None knows of another; the pipeline puts them in order."""
