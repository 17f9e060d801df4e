"""From packed tokens to clause vectors, scores and losses."""
