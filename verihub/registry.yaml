# The built-in environments. Your own go in ./registry.yaml: see docs/environments.md.
environments:
  math/arithmetic-v0:
    domain: math
    description: Sums, differences and products of integers.
    tasks: {generator: arithmetic, difficulty: 1}
    verifier: {name: math, require_number: true}

  code/functions-v0:
    domain: code
    description: Write a Python function from its description; hidden tests run in the sandbox.
    tasks: {generator: functions, difficulty: 1}
    verifier: {name: code, timeout: 2}

  puzzle/sequences-v0:
    domain: puzzle
    description: Find the rule of a number sequence and give the next term.
    tasks: {generator: sequences, difficulty: 1}
    verifier: {name: math, require_number: true}

  open/reviews-v0:
    domain: open
    description: Write a review that takes a given view; an inference model judges what it says.
    tasks: {generator: reviews, difficulty: 1}
    verifier: entailment
