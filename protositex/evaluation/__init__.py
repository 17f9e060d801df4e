"""Measures of a model, and the thresholds that are fitted to them."""
