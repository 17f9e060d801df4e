# Confirms two rows of minilm.yaml with a larger encoder, whose default rate is 5e-5.
settings: {encoder: distilbert/distilroberta-base}
seeds: [0]
rows:
  roast-hotels-sentiment: {}
  roast-hotels-sentiment+spans: {set: roast-hotels-sentiment, spans: true}
  tweeteval-emotion: {}
recipes:
  default: {}
  baseline:
    - {balance: 0.4, steps: 2500}
    - {balance: 0.4}
