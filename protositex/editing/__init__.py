"""Corrections to a finished model, and how they survive its retraining."""
