"""The steps that users build and run: `Agent`, `Pipeline`, `Router` and `TokenRing`."""
