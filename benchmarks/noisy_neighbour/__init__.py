"""One agent overloads a gateway in each known way, while a second one and an admin are timed."""
