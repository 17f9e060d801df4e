prototypes: {low: 2, high: 4}
context: [clause, sentence]
