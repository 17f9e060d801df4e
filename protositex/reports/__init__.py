"""HTML pages that show what a model learned. Each is one file, and asks nothing of the network."""
