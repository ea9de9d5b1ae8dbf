"""Renders the worlds of a `BatchedTask` that has no renderer of its own."""

import mujoco
import numpy as np

_HEIGHT, _WIDTH = 480, 640


class FollowingRenderer:
    """Films the heaviest moving part of a model from the side. It makes its OpenGL context at the first image."""

    # The annotation is quoted because MuJoCo has no `Renderer` on a machine without OpenGL.
    _renderer: "mujoco.Renderer | None" = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return FollowingRenderer, ()

    def render(self, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
        """Return an RGB image of one world."""
        if self._renderer is None:
            model.vis.global_.offwidth, model.vis.global_.offheight = _WIDTH, _HEIGHT
            self._renderer = mujoco.Renderer(model, _HEIGHT, _WIDTH)
        has_joints = np.isin(np.arange(model.nbody), model.body_rootid[model.jnt_bodyid])
        root = int(np.argmax(model.body_subtreemass * has_joints))
        camera, parts = mujoco.MjvCamera(), model.body_rootid == root
        camera.lookat, camera.azimuth, camera.elevation = data.subtree_com[root], 110, -15
        # The size comes from the bodies' offsets, so it does not change with the pose.
        size = np.linalg.norm(model.body_pos[parts][1:], axis=1).sum() ** 0.5
        camera.distance = 1.6 * max(size, 0.3)
        options = mujoco.MjvOption()
        # A model without meshes has only its collision shapes to show, which are often in a hidden group.
        options.geomgroup[:] |= not model.nmesh
        mujoco.mjv_updateScene(model, data, options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, self._renderer.scene)
        return self._renderer.render()

    def close(self) -> None:
        """Free the OpenGL context."""
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None
