recipe: recipe.yaml
seeds: [1, 2, 3]
keep: logs

transfer: {all: false, leave_one_out: false}
