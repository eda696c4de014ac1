environments:
  my/letters-v0:
    domain: math
    tasks: {generator: letter_counts}
    instruction: Answer with a number.
    verifier: checkers:contains
    reference: strict

  my/letters-v1:
    extends: my/letters-v0
    verifier: checkers:only_number
