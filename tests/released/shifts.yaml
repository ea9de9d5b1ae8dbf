format: 1
shifts:
  - {name: masses, target: dynamics, mode: gauss, params: {param: body_mass_inertia, index: all, per_entity: true}}
  - {name: motors, target: dynamics, mode: loguniform, params: {param: actuator_gear, index: all}}
  - {target: dynamics, mode: push, params: {interval: 5, duration: 2}, schedule: {type: linear, t1: 8, clock: training}}
  - {target: observation, mode: gauss, params: {sigma: 0.01}}
  - {target: latency, mode: buffer, params: {low: 1, high: 3}}
