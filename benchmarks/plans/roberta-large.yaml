# The paper's encoder, with which it reports an accuracy of 84.17 and an F1 of 84.12 on this set.
settings: {encoder: FacebookAI/roberta-large}
seeds: [0, 1, 2]
rows:
  tweeteval-emotion: {}
recipes:
  # The defaults take about 1,400 steps at 2e-5.
  default: {}
  baseline: &candidates
    - {}
    - {steps: 600}
    - {learning_rate: 1.0e-5, steps: 3000}
  default-tuned: *candidates
  paper: *candidates
