site_name: simshift
site_dir: build/manual
strict: true
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
extra_css: [tables.css]
validation: {anchors: warn, omitted_files: warn}
exclude_docs: |
  *.py
  reference/
nav:
  - Start: [index.md, tutorial.md]
  - Audit your policy: [robots.md, policies.md, audit.md, studies.md, statistics.md]
  - Fit your robot: [fitting.md, logs.md]
  - Train in your stack: [methods.md, training.md, stacks.md, adr.md, doraemon.md]
  - Write your own shifts: [shift-tutorial.md, shifts.md, signals.md, real-machines.md, checking.md]
  - Simulators: [environments.md, mujoco.md, newton.md, physx.md, simulators.md, add-a-simulator.md]
  - Migrate: [robustrllib.md, locomujoco.md, isaacgym.md, isaacgym-functions.md]
  - Look up: [glossary.md, commands.md, api.md, parameters.md, modes.md, formats.md, limits.md, performance.md]
  - Contribute: [architecture.md]
