"""Tasks as a service: an HTTP front, a queue, and workers that keep no state of their own."""
