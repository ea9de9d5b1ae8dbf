<!-- One of everything that a parameter can act on, arranged so that each of them moves something. -->
<mujoco model="workshop">
  <compiler angle="radian"/>
  <option timestep="0.002" density="30" viscosity="0.1" wind="1 0 0"/>
  <default>
    <geom friction="0.6 0.02 0.01" condim="6" margin="0.002"/>
  </default>
  <asset>
    <material name="paint" rgba="0.2 0.4 0.6 1"/>
    <mesh name="wedge" vertex="0 0 0  .2 0 0  0 .1 0  0 0 .15  .1 .1 .1"/>
  </asset>
  <worldbody>
    <light name="lamp" pos="0 0 3" diffuse=".5 .5 .5" ambient=".1 .1 .1"/>
    <camera name="eye" pos="0 -3 1" xyaxes="1 0 0 0 0 1"/>
    <geom name="floor" type="plane" size="5 5 .1" friction="0.3 0.001 0.0005"/>
    <site name="hook" pos="0.3 0 1.6"/>
    <body name="upper" pos="0 0 1.2">
      <joint name="shoulder" axis="0 1 0" range="-0.15 0.15" damping="0.2" armature="0.02" stiffness="2"
             springref="0.1" frictionloss="0.1"/>
      <geom name="upper_bar" type="capsule" size=".03 .15" pos="0 0 -.15"/>
      <geom name="upper_weight" type="box" size=".05 .04 .03" pos=".05 .02 -.2" density="2500"/>
      <body name="lower" pos="0.02 0 -.35">
        <joint name="elbow" axis="0 1 0" pos="0 0 .02" range="-1 1" damping="0.1" armature="0.01"/>
        <geom name="lower_bar" type="cylinder" size=".03 .1" pos="0 0 -.12"/>
        <site name="tip" pos="0.05 0 -.25"/>
        <body name="marker" pos="0 0 -.3"/>
      </body>
    </body>
    <body name="rail" pos="0 2 1">
      <joint name="left" type="slide" axis="1 0 0" damping="1"/>
      <joint name="up" type="slide" axis="0 0 1" damping="1"/>
      <geom name="rail_ball" size=".08" pos=".01 0 0"/>
    </body>
    <body name="wheel" pos="0 -2 1">
      <joint name="axle" axis="0 1 0" armature="0.01"/>
      <geom name="wheel_disc" type="ellipsoid" size=".1 .03 .08" pos=".01 0 0"/>
    </body>
    <body name="cube" pos="1 0 .105">
      <freejoint name="cube_joint"/>
      <geom name="cube" type="box" size=".1 .08 .1" adhesion="5" gap="0.002"/>
    </body>
    <body name="puck" pos="2 0 .052">
      <freejoint/>
      <geom name="puck" size=".05"/>
    </body>
    <body name="rock" pos="3 0 .05">
      <freejoint/>
      <geom name="rock_mesh" type="mesh" mesh="wedge"/>
      <geom name="rock_ball" size=".04" pos="0 .1 .1" mass="0.7"/>
    </body>
    <body name="bob" pos="-2 0 1">
      <joint name="socket" type="ball" damping="0.01"/>
      <geom name="bob" size=".05" pos=".1 .05 -.2"/>
    </body>
  </worldbody>
  <contact>
    <pair name="puck_floor" geom1="floor" geom2="puck" condim="6" friction=".2 .1 .01 .002 .001"/>
  </contact>
  <tendon>
    <spatial name="cord" stiffness="20" damping="1" springlength="0.7 0.8">
      <site site="hook"/>
      <site site="tip"/>
    </spatial>
    <fixed name="belt" range="-0.03 0.03">
      <joint joint="left" coef="1"/>
      <joint joint="up" coef="0.01"/>
    </fixed>
  </tendon>
  <actuator>
    <motor joint="shoulder" gear="30" ctrlrange="-1 1"/>
    <position name="elbow_servo" joint="elbow" kp="10" kv="0.5" ctrlrange="-1 1" forcerange="-3 4"/>
    <motor name="drive" joint="left" gear="40" ctrlrange="-1 1"/>
    <pid name="lift" joint="up" kp="300" kv="10" input="pos" ctrlrange="-.2 .2"/>
    <velocity name="spin" joint="axle" kv="0.3" ctrlrange="-5 5"/>
  </actuator>
</mujoco>
