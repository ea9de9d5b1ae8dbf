# Shifts that none of the policies beside this file trained on.
format: 1
episodes: 20
sweeps:
  - {name: limb offsets, param: body_pos_xyz, values: [0.8, 0.9, 1.1, 1.2]}
  - {name: joint damping, param: dof_damping, values: [0.25, 3, 6]}
  - {name: torso centre, param: body_com, index: torso, component: x, mode: translate, values: [-0.04, 0.04]}
  - {name: action delay, target: latency, mode: fixed, key: steps, values: [1, 2, 4]}
  - {name: sensor noise, target: observation, mode: gauss, key: sigma, values: [0.01, 0.03]}
  - {name: pushes, mode: push, key: force, params: {direction: random_x}, values: [50, 150]}
