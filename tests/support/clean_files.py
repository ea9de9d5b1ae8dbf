"""A small, clean file of each format that we read, and a function that returns what it means."""

from simshift import ADR, load_config, load_shifts
from simshift.formats.card import load_card
from simshift.formats.grid import load_grid
from simshift.spec.checked import check_shifts


def meaning(shifts):
    return [(own.spec.target, own.spec.mode, own.label, own.params, own.schedule) for own in check_shifts(shifts)]


def _grid(path):
    grid = load_grid(path)
    return grid.episodes, [(own.name, own.labels, own.env_kwargs, meaning(own.shifts)) for own in grid.conditions]


def _config(path):
    config = load_config(path)
    return config.env_id, config.seed, config.make_kwargs, meaning(config.shifts)


def _adr(path):
    adr = ADR.from_file(path)
    return adr.ranges, meaning(adr.shifts)


SHIFT = """\
  - target: dynamics
    mode: uniform
    params: {param: gravity, low: 0.8, high: 1.25}
    schedule: {type: linear, t1: 100}
"""
TASK = """\
task:
  randomize: True
  randomization_params:
    frequency: 100
    actor_params:
      ant:
        dof_properties:
          damping: {range: [0.8, 1.25], operation: scaling, distribution: uniform}
"""
ADR_BLOCK = """\
  adr:
    use_adr: True
    adr_objective_threshold_low: 5
    adr_objective_threshold_high: 20
    params:
      drag:
        range_path: actor_params.ant.dof_properties.damping.range
        init_range: [0.8, 1.25]
        limits: [0.1, 4]
        delta: 0.01
"""
FORMATS = {
    "shifts": (f"format: 1\nshifts:\n{SHIFT}", lambda path: meaning(load_shifts(path))),
    "grid": (
        "episodes: 100\nsweeps:\n- {param: gravity, low: 0.8, high: 1.25}\n"
        f"grid:\n- name: a\n  severity: 0.8\n  shifts:\n{SHIFT}",
        _grid,
    ),
    "card": ("env_id: Hopper-v5\nmax_episode_steps: 100\nscore: {min: 0.8, max: 1.25}\n", load_card),
    "config": (f"env_id: Hopper-v5\nseed: 100\nshifts:\n{SHIFT}", _config),
    "locomujoco": (
        "Joints:\n  knee:\n    damping: {uniform_range: [0.8, 1.25]}\nInertial:\n  leg:\n    mass: {sigma: 0.8}\n",
        lambda path: meaning(load_shifts(path)),
    ),
    "isaacgym": (TASK, lambda path: meaning(load_shifts(path))),
    "adr": (TASK + ADR_BLOCK, _adr),
}
