site_name: simshift
site_dir: build/manual
strict: true
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
validation: {anchors: warn, omitted_files: warn}
exclude_docs: |
  *.py
  reference/
nav:
  - Quick start: index.md
  - Tutorials: [tutorial.md, shift-tutorial.md]
  - Your own robot: [robots.md, audit.md, fitting.md, logs.md, real-machines.md]
  - Glossary: glossary.md
  - Declaring shifts: [shifts.md, signals.md]
  - Simulators: [environments.md, mujoco.md, newton.md, physx.md, simulators.md]
  - Checking: checking.md
  - Training: [training.md, stacks.md, adr.md, doraemon.md]
  - Studies: [studies.md, statistics.md]
  - Migrating: [robustrllib.md, locomujoco.md, isaacgym.md, isaacgym-functions.md]
  - Extending: [add-a-simulator.md, architecture.md]
  - Reference: [parameters.md, modes.md, formats.md, api.md, limits.md, performance.md]
