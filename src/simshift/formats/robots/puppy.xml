<!-- Puppy: a small quadruped of 2.3 kg with eight hobby servos. -->
<mujoco model="puppy">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" damping="0.02" armature="0.003"/>
    <geom contype="0" conaffinity="0" rgba="0.2 0.25 0.3 1"/>
    <position kp="8" kv="0.15" forcerange="-2.5 2.5"/>
    <default class="hip"><joint range="-0.5 1.9"/></default>
    <default class="knee"><joint range="-2.5 -0.4"/></default>
    <default class="thigh"><geom type="capsule" fromto="0 0 0 0 0 -0.11" size="0.016" mass="0.13"/></default>
    <default class="shin"><geom type="capsule" fromto="0 0 0 0 0 -0.11" size="0.009" mass="0.04"/></default>
    <default class="foot"><geom pos="0 0 -0.11" size="0.016" mass="0.02" conaffinity="1" friction="0.8"/></default>
  </default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.8 0.82 0.85" rgb2="0.65 0.68 0.72" width="64" height="64"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="4 4"/>
  </asset>
  <worldbody>
    <light directional="true" dir="0.2 0.3 -1"/>
    <geom name="floor" type="plane" size="0 0 0.25" contype="1" friction="0.8" material="tiles" rgba="0.5 0.5 0.5 1"/>
    <body name="trunk" pos="0 0 0.185">
      <freejoint/>
      <geom name="trunk" type="box" size="0.15 0.06 0.03" mass="1.5" rgba="0.9 0.55 0.1 1"/>
      <geom name="head" type="box" pos="0.17 0 0.035" size="0.035 0.035 0.025" mass="0.05" rgba="0.9 0.55 0.1 1"/>
      <site name="imu" size="0.001"/>
      <body name="FL_thigh" pos="0.12 0.08 0">
        <joint name="FL_hip" class="hip"/>
        <geom class="thigh"/>
        <body name="FL_shin" pos="0 0 -0.11">
          <joint name="FL_knee" class="knee"/>
          <geom class="shin"/>
          <geom name="FL_foot" class="foot"/>
        </body>
      </body>
      <body name="FR_thigh" pos="0.12 -0.08 0">
        <joint name="FR_hip" class="hip"/>
        <geom class="thigh"/>
        <body name="FR_shin" pos="0 0 -0.11">
          <joint name="FR_knee" class="knee"/>
          <geom class="shin"/>
          <geom name="FR_foot" class="foot"/>
        </body>
      </body>
      <body name="RL_thigh" pos="-0.12 0.08 0">
        <joint name="RL_hip" class="hip"/>
        <geom class="thigh"/>
        <body name="RL_shin" pos="0 0 -0.11">
          <joint name="RL_knee" class="knee"/>
          <geom class="shin"/>
          <geom name="RL_foot" class="foot"/>
        </body>
      </body>
      <body name="RR_thigh" pos="-0.12 -0.08 0">
        <joint name="RR_hip" class="hip"/>
        <geom class="thigh"/>
        <body name="RR_shin" pos="0 0 -0.11">
          <joint name="RR_knee" class="knee"/>
          <geom class="shin"/>
          <geom name="RR_foot" class="foot"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="FL_hip" joint="FL_hip"/>
    <position name="FL_knee" joint="FL_knee"/>
    <position name="FR_hip" joint="FR_hip"/>
    <position name="FR_knee" joint="FR_knee"/>
    <position name="RL_hip" joint="RL_hip"/>
    <position name="RL_knee" joint="RL_knee"/>
    <position name="RR_hip" joint="RR_hip"/>
    <position name="RR_knee" joint="RR_knee"/>
  </actuator>
  <sensor>
    <gyro name="gyro" site="imu"/>
  </sensor>
  <keyframe>
    <key name="stand" qpos="0 0 0.185 1 0 0 0  0.7 -1.4 0.7 -1.4 0.7 -1.4 0.7 -1.4"/>
  </keyframe>
</mujoco>
