site_name: verihub
site_description: RL environments and verifiers for language models, with one GRPO-family trainer
use_directory_urls: false  # The built pages then open from the disk too.
hooks: [scripts/mkdocs_hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from the internet. Pygments colours the code instead.
  navigation_depth: 2
extra_css: [manual.css]  # The hooks write it.

plugins: [search]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorials:
      - tutorial.md
      - tutorial-tools.md
      - tutorial-transfer.md
      - tutorial-hack.md
  - Coming from another library:
      - from-trl.md
      - from-verl.md
      - from-verifiers.md
  - Environments and data:
      - environments.md
      - registering.md
      - task-files.md
      - code-tasks.md
      - reasoning-gym.md
      - overlap.md
      - difficulty.md
  - Tools and agents:
      - tools.md
      - workspaces.md
      - harbor.md
      - repair.md
      - verilog.md
      - search.md
      - simulated-users.md
      - own-agents.md
      - sandbox.md
  - Verifiers:
      - verifiers.md
      - checkers.md
      - math.md
      - code.md
      - choice.md
      - sql.md
      - instructions.md
      - words.md
      - judges.md
      - composition.md
  - Trusting a reward:
      - audit.md
      - hacking.md
      - comparing.md
      - calibration.md
      - strengthening.md
      - scorecard.md
  - Training:
      - recipes.md
      - python.md
      - models.md
      - mixtures.md
      - algorithms.md
      - supervised.md
      - run-folder.md
  - Methods from papers:
      - methods.md
      - hints.md
      - selection.md
      - self-play.md
      - sampler.md
      - step-credit.md
      - papers.md
  - Evaluation and studies:
      - evaluation.md
      - studies.md
      - statistics.md
      - reports.md
      - reproducing.md
  - GPUs and clusters:
      - gpus.md
      - planning.md
      - scaling.md
      - weight-sync.md
  - Other trainers and servers:
      - other-trainers.md
      - serving.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/recipe.md
      - reference/registry.md
      - reference/verifiers.md
      - reference/study.md
  - Project:
      - speed.md
      - measurements.md
      - architecture.md
      - contributing.md
      - Changelog: files/CHANGELOG.md
