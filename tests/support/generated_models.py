"""Seeded random MuJoCo models that use the compiler's conventions, from which it derives other numbers."""

import numpy as np

SHAPES = {"sphere": 1, "capsule": 2, "cylinder": 2, "box": 3, "ellipsoid": 3}


def generated_mjcf(seed):
    """Return the MJCF of a random robot, a free box and a mocap target."""
    random = np.random.default_rng(seed)

    def numbers(count, low=-0.1, high=0.1):
        return " ".join(f"{value:.3f}" for value in random.uniform(low, high, count))

    def maybe(text, chance=0.5):
        return text if random.uniform() < chance else ""

    def geom(name):
        pose = f'pos="{numbers(3)}" quat="{numbers(4, 0.1, 1)}"'
        paint = maybe('material="paint"')
        if random.uniform() < 0.2:
            return f'<geom name="{name}" type="mesh" mesh="wedge" contype="0" conaffinity="0" {pose} {paint}/>'
        shape = str(random.choice(list(SHAPES)))
        extras = [maybe('shellinertia="true" density="20"', 0.2), maybe('fluidshape="ellipsoid"', 0.2), paint]
        size = numbers(SHAPES[shape], 0.02, 0.06)
        return f'<geom name="{name}" type="{shape}" size="{size}" {pose} {" ".join(extras)}/>'

    count, links = int(random.integers(3, 6)), ""
    for link in reversed(range(count)):
        kind = "hinge" if link == 1 else str(random.choice(["hinge", "hinge", "slide"]))
        spring = random.choice(["", 'stiffness="3" damping="0.2" springref="0.1"', 'springdamper="0.3 0.7"'])
        limit = maybe('actuatorfrcrange="-4 5"') if link else ""
        joint = f'<joint name="j{link}" type="{kind}" axis="{numbers(3, 0.1, 1)}" range="-0.6 0.7" armature="0.01"'
        geoms = "".join(geom(f"g{link}_{part}") for part in range(random.integers(1, 3)))
        site = f'<site name="s{link}" {maybe(f"pos={numbers(3)!r}", 0.8)}/>'
        links = f'<body name="b{link}" pos="0.2 {numbers(2)}">{joint} {spring} {limit}/>{geoms}{site}{links}</body>'

    servos = [
        '<position joint="j{}" kp="30" dampratio="0.8" inheritrange="0.9"/>',
        '<position joint="j{}" kp="20" kv="1" forcerange="-3 3" ctrlrange="-1 1"/>',
        '<intvelocity joint="j{}" kp="25" dampratio="1" inheritrange="1" ctrlrange="-1 1"/>',
        '<motor joint="j{}" gear="3" ctrlrange="-1 1" armature="0.001"/>',
        '<pid joint="j{}" kp="15" dampratio="1" input="pos" ctrlrange="-1 1"/>',
    ]
    actuators = "".join(servos[(seed + link) % len(servos)].format(link) for link in range(1, count))
    actuators += maybe('<muscle joint="j0" force="20"/>', 0.4)
    constraint = random.choice(["", "connect", "weld"])
    equality = f'<{constraint} body1="b{count - 1}" body2="box" anchor="{numbers(3)}" active="false"/>'
    return f"""
    <mujoco>
      <compiler angle="radian" {maybe('boundmass="0.2" boundinertia="4e-4"', 0.3)}/>
      <option density="1.2" viscosity="0.01" wind="1 0 0" integrator="implicitfast"/>
      <asset>
        <material name="paint" rgba="0.8 0.2 0.1 0.9"/>
        <mesh name="wedge" vertex="0 0 0  .2 0 0  0 .1 0  0 0 .15"/>
      </asset>
      <worldbody>
        <light name="lamp" pos="0 0 3" mode="trackcom"/>
        <camera name="eye" pos="0 -3 1" mode="track"/>
        <geom name="floor" type="plane" size="5 5 .1"/>
        <site name="hook" pos="0.3 0.2 1.6"/>
        <body name="base" pos="0 0 1">{links}</body>
        <body name="box" pos="0 1 0.1"><freejoint/><geom name="box" type="box" size=".1 .08 .1"/></body>
        <body name="target" mocap="true" pos="1 1 1"><geom name="target" size=".05"/></body>
      </worldbody>
      <contact><pair name="box_target" geom1="box" geom2="target"/></contact>
      <equality>{equality if constraint else ""}</equality>
      <tendon>
        <spatial name="cord" stiffness="5" damping="0.1" range="0.01 3" {maybe('springlength="0.7"')}>
          <site site="hook"/><site site="s1"/>
        </spatial>
        <fixed name="belt" range="-1 1"><joint joint="j0" coef="1"/><joint joint="j1" coef="0.5"/></fixed>
      </tendon>
      <actuator>{actuators}</actuator>
      <keyframe>{maybe('<key name="home" time="1"/>')}</keyframe>
    </mujoco>"""
