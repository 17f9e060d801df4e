"""Launches the library's training loop on Ray."""
