"""A seeded chaos test: writes through real gateways while their parts are killed."""
