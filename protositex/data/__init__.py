"""From files to documents, clauses and packed tokens."""
