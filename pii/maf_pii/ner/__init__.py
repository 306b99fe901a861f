"""Named-entity recognition, for the personal names in prose that the rules miss."""
