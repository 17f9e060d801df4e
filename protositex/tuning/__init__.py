"""Searches over settings: what to try, what each trial scored, and how that is shown."""
