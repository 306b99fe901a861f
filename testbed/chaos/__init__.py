"""A seeded fault run: writes through real gateways while their parts are killed."""
