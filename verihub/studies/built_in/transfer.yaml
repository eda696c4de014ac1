# What SmolLM2 carries from each of the quickstart's four domains to the others. It runs on a CPU.
recipe: quickstart
set:
  steps: 8
  rollout.groups: 6
  eval: {tasks: 32, samples: 4, every: 0}
  log.cosines_every: 1
keep: logs

transfer: {leave_one_out: false, control: true}
