"""Renders the worlds of a `BatchedTask` that has no renderer of its own."""

import os
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

_HEIGHT, _WIDTH = 480, 640
# A software renderer spends most of its time on a large shadow map.
_MOST_SHADOW_SIZE = 2048
# Room in a scene for sites and tendons.
_MORE_SHAPES = 2000


class FollowingRenderer:
    """Films the heaviest moving part of a model from the side. It makes its OpenGL context at the first image."""

    # The OpenGL context, and MuJoCo's context in it.
    _contexts: tuple[Any, Any] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return FollowingRenderer, ()

    def render(self, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
        """Return an RGB image of one world."""
        if self._contexts is None:
            model.vis.global_.offwidth, model.vis.global_.offheight = _WIDTH, _HEIGHT
            model.vis.quality.shadowsize = min(model.vis.quality.shadowsize, _MOST_SHADOW_SIZE)
            # `mujoco.Renderer` reads MUJOCO_GL only at import, which is before a command has chosen a headless one.
            library = os.environ.get("MUJOCO_GL", "").lower()
            opengl = import_module(f"mujoco.{library}") if library in ("osmesa", "egl") else mujoco
            context = opengl.GLContext(_WIDTH, _HEIGHT)
            context.make_current()
            self._contexts = context, mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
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
        scene, (opengl_context, context) = mujoco.MjvScene(model, model.ngeom + _MORE_SHAPES), self._contexts
        mujoco.mjv_updateScene(model, data, options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
        image, viewport = np.empty((_HEIGHT, _WIDTH, 3), np.uint8), mujoco.MjrRect(0, 0, _WIDTH, _HEIGHT)
        opengl_context.make_current()
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        mujoco.mjr_render(viewport, scene, context)
        mujoco.mjr_readPixels(image, None, viewport, context)
        return image[::-1].copy()

    def close(self) -> None:
        """Free the OpenGL context."""
        if self._contexts is not None:
            self._contexts[0].make_current()
            for context in reversed(self._contexts):
                context.free()
            self._contexts = None
