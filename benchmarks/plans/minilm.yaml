# The main table: does `default` beat the black box?
settings: {encoder: sentence-transformers/all-MiniLM-L6-v2}
seeds: [0, 1, 2]
rows:
  roast-hotels-sentiment: {}
  roast-hotels-sentiment+spans: {set: roast-hotels-sentiment, spans: true}
  roast-hotels: {}
  roast-hotels+spans: {set: roast-hotels, spans: true}
  tweeteval-emotion: {}
  # Reading all of its held-out reviews would take as long as the training.
  imdb: {train: 4000, validation: 750, test: 5000, seeds: [0]}
  banking77: {seeds: [0]}
  goemotions: {train: 10000, seeds: [0]}
recipes:
  # As shipped: one set of defaults for all data, which take 900 to 1,500 steps here.
  default: {}
  # It gains from the label weights too. At a rate of 4e-4 it is unstable.
  baseline:
    - {balance: 0.4, learning_rate: 2.0e-4, steps: 2200}
    - {balance: 0.4, learning_rate: 1.0e-4}
