"""The settings, the one training loop, and the finishing of a model."""
