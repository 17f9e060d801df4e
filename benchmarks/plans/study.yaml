# The paper's ablations. Its own hotel set is not public; like that, this one has spans.
settings: {encoder: sentence-transformers/all-MiniLM-L6-v2, recipe: paper, steps: 400}
seeds: [0]
rows:
  roast-hotels: {spans: true}
recipes:
  baseline: {}
  # Every repair is on: k-means, attention, q = 32, h = 4, α = .3, .1, .6 and λ = .6, .2, .2.
  paper: {}

  printed: &printed
    softmax_labels: true
    sum_and_clamp: true
    mask_attention: false
    clamp_targets: false
    initialiser: random
    warm_up: 0

  # The printed equations with one repair.
  only-sigmoid: {<<: *printed, softmax_labels: false}
  only-maximum: {<<: *printed, sum_and_clamp: false}
  only-mask: {<<: *printed, mask_attention: true}
  only-targets: {<<: *printed, clamp_targets: true}
  only-kmeans: {<<: *printed, initialiser: kmeans, warm_up: 0.2}

  # Every repair but one. For k-means, see `random`.
  no-sigmoid: {softmax_labels: true}
  no-maximum: {sum_and_clamp: true}
  no-mask: {mask_attention: false}
  no-targets: {clamp_targets: false}

  # Table II, with the best α and λ of section IV-F. The paper stops after three of its 100-step
  # epochs with no gain, and allows 10,000 steps. These 1,000 are 48 passes over the data.
  table-2: &table-2
    learning_rate: 2.0e-5
    head_learning_rate: 2.0e-5
    prototype_learning_rate: 2.0e-5
    batch_size: 64
    dropout: 0.1
    steps: 1000
    classification_steps: 100
    clustering_steps: 10
    patience: 3
    alphas: [0.01, 0.98, 0.01]
    lambdas: [0.6, 0.2, 0.2]

  # Other chances for the printed equations to learn.
  printed-table-2: {<<: [*printed, *table-2]}
  printed-long: {<<: *printed, steps: 1200, patience: 8}
  printed-slow: {<<: *printed, steps: 1200, patience: 8, head_learning_rate: 1.0e-4}
  printed-fast: {<<: *printed, learning_rate: 4.0e-4, prototype_learning_rate: 0.1}
  printed-clause-loss: {<<: *printed, lambdas: [1, 0, 0]}
  printed-64: {<<: *printed, prototypes: 64, alphas: [0.01, 0.98, 0.01]}

  random: {initialiser: random}
  xavier: {initialiser: xavier}
  kaiming: {initialiser: kaiming}

  no-alternation: {alternate: false}

  cosine: {similarity: cosine}
  euclidean: {similarity: euclidean}

  q-4: {prototypes: 4}
  q-8: {prototypes: 8}
  q-16: {prototypes: 16}
  q-64: {prototypes: 64}

  h-1: {heads: 1}
  h-2: {heads: 2}
  h-8: {heads: 8}
  h-16: {heads: 16}
  h-32: {heads: 32}

  alpha-proximity: {alphas: [0.98, 0.01, 0.01]}
  alpha-diversity: {alphas: [0.01, 0.98, 0.01]}
  alpha-classification: {alphas: [0.01, 0.01, 0.98]}
  alpha-even: {alphas: [0.34, 0.33, 0.33]}

  lambda-sentence: {lambdas: [0.2, 0.6, 0.2]}
  lambda-document: {lambdas: [0.2, 0.2, 0.6]}
  lambda-prototype-only: {lambdas: [1, 0, 0]}
  lambda-document-only: {lambdas: [0, 0, 1]}
curves:
  one-repair: [paper, printed, only-sigmoid, only-maximum, only-mask, only-targets, only-kmeans]
  all-repairs-but-one: [paper, no-sigmoid, no-maximum, no-mask, no-targets, random]
  as-printed: [printed, printed-long, printed-slow, printed-fast, printed-clause-loss, printed-64]
  table-2: [paper, table-2, printed-table-2]
  initialisers: [paper, random, xavier, kaiming]
  alternation: [paper, no-alternation]
  similarities: [paper, cosine, euclidean]
  prototypes: [q-4, q-8, q-16, paper, q-64]
  heads: [h-1, h-2, paper, h-8, h-16, h-32]
  alphas: [paper, alpha-proximity, alpha-diversity, alpha-classification, alpha-even]
  lambdas: [paper, lambda-sentence, lambda-document, lambda-prototype-only, lambda-document-only]
