<!-- Each way in which MJCF can give a joint, a geom or a body its values. -->
<mujoco model="strider">
  <default>
    <joint damping="2" armature="0.02" stiffness="1.5" frictionloss="0.1"/>
    <geom friction="0.8 0.02 0.01" condim="6"/>
    <default class="weighed"><geom mass="0.7"/></default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 0.1" friction="0.1 0.001 0.001"/>
    <body name="trunk" pos="0 0 0.7">
      <freejoint name="base"/>
      <inertial pos="0.01 0 0" mass="2" diaginertia="0.03 0.02 0.011"/>
      <geom name="shell" type="box" size="0.1 0.1 0.05"/>
      <body name="thigh" pos="0.1 0 -0.05">
        <joint name="hip" axis="0 1 0"/>
        <inertial pos="0 0 -0.1" mass="1" fullinertia="0.02 0.025 0.015 0.004 -0.003 0.002"/>
        <geom name="femur" type="capsule" fromto="0 0 0 0 0 -0.3" size="0.03"/>
        <body name="shin" pos="0 0 -0.3">
          <joint name="knee" axis="0 1 0" damping="3"/>
          <geom name="tibia" type="capsule" fromto="0 0 0 0 0 -0.25" size="0.03" density="900"/>
          <geom name="heel" class="weighed" type="box" pos="0.03 0.01 -0.28" size="0.06 0.03 0.02" euler="5 10 20"/>
          <body name="toe" pos="0.1 0 -0.28">
            <joint name="ankle" type="ball" stiffness="0.5" frictionloss="0"/>
            <geom size="0.03"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="hip" kp="30" kv="2" ctrlrange="-1 1"/>
    <position joint="knee" kp="20" kv="1" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
