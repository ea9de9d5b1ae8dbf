format: 1
shifts:
- target: dynamics
  mode: uniform
  params: {param: dof_damping, index: leg_joint, operation: set, low: 2.0, high: 3.0, optional: true}
  name: Joints.leg_joint.damping
