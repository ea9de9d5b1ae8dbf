# What hopper-randomized is trained on. Each episode has new draws.
format: 1
shifts:
  - name: gravity
    target: dynamics
    mode: uniform
    params: {param: gravity, low: 0.8, high: 1.2}
  - name: masses
    target: dynamics
    mode: uniform
    params: {param: body_mass_inertia, index: all, low: 0.8, high: 1.2, per_entity: true}
  - name: motors
    target: dynamics
    mode: uniform
    params: {param: actuator_gear, index: all, low: 0.8, high: 1.2}
  # A contact takes the larger friction of its two geoms, so the floor and the robot move together.
  - name: friction
    target: dynamics
    mode: uniform
    params: {param: geom_friction, index: all, low: 0.7, high: 1.3}
