"""Times training and prediction beside what users would run instead."""
