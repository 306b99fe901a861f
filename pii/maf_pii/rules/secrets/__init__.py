"""Rules for API keys, tokens, private keys and passwords."""
