format: 1
episodes: 2
seed: 7
grid:
  - {name: nominal}
  - {name: heavy, axis: g, severity: 1.2, shifts: [{target: dynamics, mode: scale, params: {param: gravity, factor: 1.2}}]}
sweeps:
  - {param: actuator_gear, low: 0.5, high: 1.5, count: 2}
  - product: ["gravity=0.9,1.1", "body_com[torso].x+=0.01"]
