"""The recipe `pair`: the encoder reads a text beside a label's words, and links the two."""
