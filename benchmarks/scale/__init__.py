"""Measures how time and memory grow with documents, labels and clauses, and what starting costs."""
