# The mixture of the quickstart's four domains that raises their mean most. It reuses the runs of `transfer`,
# if it is given them as reuse=[FOLDER].
recipe: quickstart
set:
  steps: 8
  rollout.groups: 6
  eval: {tasks: 32, samples: 4, every: 0}
  log.cosines_every: 1
keep: logs

search: {}
