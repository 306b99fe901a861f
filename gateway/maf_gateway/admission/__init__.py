"""Admission control: each agent gets a fair share of the calls in flight, memory and CPU."""
