"""The checks that `pipeline.CHECKS` puts in order. Each returns to pass, or raises a Refusal."""
