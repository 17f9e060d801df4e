"""The optional steps that ask an LLM: labelling clauses, and naming prototypes."""
