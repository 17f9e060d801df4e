# The paper's encoder, with which it reports an accuracy of 84.17 and an F1 of 84.12 on this set.
settings: {encoder: FacebookAI/roberta-large}
seeds: [0, 1, 2]
rows:
  tweeteval-emotion: {}
recipes:
  default: {}
  baseline:
    - {balance: 0.4}
    - {balance: 0.4, learning_rate: 1.0e-5, steps: 2000}
  paper: {steps: 600}
