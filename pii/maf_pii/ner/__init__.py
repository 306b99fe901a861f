"""Named-entity recognition with spaCy, for the personal names in prose that the rules miss."""
