"""Evidence records, and the prototypes that they cite."""
