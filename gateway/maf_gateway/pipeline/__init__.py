"""The order of the steps. Every front door comes through here."""
