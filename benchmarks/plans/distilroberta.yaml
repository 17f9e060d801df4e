# Confirms two rows of minilm.yaml with a larger encoder, whose default rate is 5e-5.
settings: {encoder: distilbert/distilroberta-base}
seeds: [0]
rows:
  roast-hotels-sentiment: {}
  roast-hotels-sentiment+spans: {set: roast-hotels-sentiment, spans: true}
  tweeteval-emotion: {}
recipes:
  default: {}
  baseline: &candidates
    - {}
    - {learning_rate: 2.0e-5}
    - {steps: 2500}
    - {steps: 5000}
  default-tuned: *candidates
