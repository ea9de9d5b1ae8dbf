format: 1
name: Puppy
model: puppy.xml
control_dt: 0.02
duration: 5
start: {keyframe: stand}
command: [0.8, 0, 0]
action: {scale: 0.5, clip: 2}
observation:
  - {sensor: gyro}
  - {term: projected_gravity, site: imu}
  - joint_pos
  - joint_vel
  - last_action
reward: {power: -0.003, action_smoothness: -0.2, tilt: -0.5, alive: 0.3}
