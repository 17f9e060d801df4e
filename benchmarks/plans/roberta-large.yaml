# The paper's encoder, with which it reports an accuracy of 84.17 and an F1 of 84.12 on this set.
settings: {encoder: FacebookAI/roberta-large}
seeds: [0]
rows:
  tweeteval-emotion: {}
recipes:
  default: {}
  baseline: {balance: 0.4}
  paper: {steps: 600}
