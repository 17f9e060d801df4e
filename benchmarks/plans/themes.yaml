# Trains the model whose theme purity `python -m benchmarks.themes` measures.
settings: {encoder: sentence-transformers/all-MiniLM-L6-v2, prototypes: 8}
rows:
  hwu64: {coarse: true}
recipes:
  default: {}
