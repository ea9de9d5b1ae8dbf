<!-- A small scene that MJX can step, in which each parameter moves something. -->
<mujoco model="bench">
  <compiler angle="radian"/>
  <option timestep="0.002" density="30" viscosity="0.1" wind="1 0 0" iterations="50" ls_iterations="30"/>
  <default>
    <geom contype="0" conaffinity="0" friction="0.6 0.02 0.01" margin="0.002"/>
  </default>
  <worldbody>
    <light name="lamp" pos="0 0 3" mode="trackcom"/>
    <geom name="floor" type="plane" size="5 5 .1" friction="0.3" contype="1"/>
    <site name="hook" pos="0.3 0 1.6"/>
    <body name="upper" pos="0 0 1.2">
      <camera name="eye" pos="0 -3 1" xyaxes="1 0 0 0 0 1" mode="trackcom"/>
      <joint name="shoulder" axis="0 1 0" range="-0.15 0.15" damping="0.2" armature="0.02" stiffness="2"
             springref="0.1" frictionloss="0.1"/>
      <geom name="upper_bar" type="capsule" size=".03 .15" pos="0 0 -.15"/>
      <geom name="upper_weight" type="box" size=".05 .04 .03" pos=".05 .02 -.2" density="2500"/>
      <body name="lower" pos="0.02 0 -.35">
        <joint name="elbow" axis="0 1 0" pos="0 0 .02" range="-1 1" damping="0.1" armature="0.01"/>
        <geom name="lower_bar" type="cylinder" size=".03 .1" pos="0 0 -.12"/>
        <site name="tip" pos="0.05 0 -.25"/>
      </body>
    </body>
    <body name="rail" pos="0 2 1">
      <joint name="left" type="slide" axis="1 0 0" damping="1"/>
      <geom name="rail_ball" size=".08" pos=".01 0 0"/>
    </body>
    <body name="puck" pos="2 0 .051">
      <freejoint/>
      <geom name="puck" size=".05" pos=".01 0 0" conaffinity="1"/>
    </body>
  </worldbody>
  <tendon>
    <spatial name="cord" stiffness="20" damping="1" springlength="0.7 0.8">
      <site site="hook"/>
      <site site="tip"/>
    </spatial>
    <fixed name="belt" range="-0.03 0.03">
      <joint joint="left" coef="1"/>
    </fixed>
  </tendon>
  <actuator>
    <motor name="swing" joint="shoulder" gear="30" ctrlrange="-1 1"/>
    <position name="elbow_servo" joint="elbow" kp="10" kv="0.5" ctrlrange="-1 1" forcerange="-3 4"/>
    <motor name="drive" joint="left" gear="40" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
