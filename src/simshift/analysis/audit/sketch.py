"""Draws a MuJoCo scene as flat shapes.

MuJoCo's renderer needs OpenGL, which a server often lacks. It also shows nothing of a model whose meshes were removed.
"""

from contextlib import suppress
from functools import cache
from itertools import product

import mujoco
import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull, QhullError

from simshift.backends.mujoco.entities import moving_bodies
from simshift.backends.mujoco.terrain import floating_roots
from simshift.core.arrays import Floats

SIZE = (420, 300)
# Pillow does not smooth edges, so the picture is drawn larger and then reduced.
_OVERSAMPLING = 2
# How far a point moves to the right and up in the picture, for each metre of depth.
_SLANT = np.array([0.35, 0.25])
_SKY, _BONE, _OUTLINE, _TILES = (244, 247, 250), (70, 82, 96), (40, 48, 58), ((205, 211, 218), (180, 188, 198))
_MOST_VERTICES, _TILES_ACROSS = 400, 16
_Geom = mujoco.mjtGeom


@cache
def _sphere() -> Floats:
    """Return evenly spread points on the unit sphere."""
    heights = np.linspace(-1, 1, 120)
    angles, radii = np.arange(len(heights)) * np.pi * (3 - 5**0.5), np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])


def _points(model: mujoco.MjModel, geom: int) -> Floats | None:
    """Return points whose convex hull is the geom, in its own frame."""
    size, ball = model.geom_size[geom], _sphere()
    match _Geom(model.geom_type[geom]):
        case _Geom.mjGEOM_SPHERE:
            return ball * size[0]
        case _Geom.mjGEOM_ELLIPSOID:
            return ball * size
        case _Geom.mjGEOM_CAPSULE:
            return ball * size[0] + np.sign(ball) * [0, 0, size[1]]
        case _Geom.mjGEOM_CYLINDER:
            rim = ball[1:-1, :2] / np.linalg.norm(ball[1:-1, :2], axis=1, keepdims=True)
            return np.column_stack([rim * size[0], np.sign(ball[1:-1, 2]) * size[1]])
        case _Geom.mjGEOM_BOX:
            return np.array(list(product((-1, 1), repeat=3))) * size
        case _Geom.mjGEOM_MESH:
            first, count = model.mesh_vertadr[model.geom_dataid[geom]], model.mesh_vertnum[model.geom_dataid[geom]]
            return model.mesh_vert[first : first + count : 1 + count // _MOST_VERTICES]
    return None


class Sketcher:
    """Draws the frames of one episode from the side. Gravity points down in the picture, so a slope shows as one."""

    # The robot's bodies, the height of the picture in metres, and the point that the camera looks at first.
    _view: tuple[np.ndarray, float, Floats] | None = None

    def draw(self, model: mujoco.MjModel, data: mujoco.MjData) -> Image.Image:
        """Return one frame."""
        parts, span, self._centre = self._view = self._view or _first_view(model, data)
        root = model.body_rootid[parts[0]]
        if floating_roots(model)[parts].any():
            self._centre = np.append(data.subtree_com[root, :2], self._centre[2])
        self._axes, self._scale = _camera_axes(model.opt.gravity), _OVERSAMPLING * SIZE[1] / span
        image = Image.new("RGB", (_OVERSAMPLING * SIZE[0], _OVERSAMPLING * SIZE[1]), _SKY)
        pen = ImageDraw.Draw(image)
        self._draw_ground(pen, model, data, span)
        width = max(2, round(self._scale * span / 90))
        for body in parts.tolist():
            children = np.flatnonzero(model.body_parentid == body)
            # A body's frame may lie anywhere, so a link is drawn between the joints at its ends.
            joints = [_anchor(model, data, own) for own in (body, *children)]
            ends = [*joints[1:], *data.geom_xpos[model.geom_bodyid == body]] or [2 * data.xipos[body] - joints[0]]
            for end in ends:
                pen.line(self._projected(np.array([joints[0], end])).ravel().tolist(), _BONE, width)
            pen.circle(self._projected(joints[0][None])[0].tolist(), width, _OUTLINE)
        for geom in np.argsort(data.geom_xpos @ self._axes[2]).tolist():
            self._draw_geom(pen, model, data, geom)
        return image.resize(SIZE, Image.Resampling.BOX)

    def _projected(self, points: Floats) -> Floats:
        return (points - self._centre) @ self._axes[:2].T * [self._scale, -self._scale] + np.multiply(
            SIZE, _OVERSAMPLING / 2
        )

    def _draw_geom(self, pen: ImageDraw.ImageDraw, model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> None:
        material, points = model.geom_matid[geom], _points(model, geom)
        colour = model.geom_rgba[geom] if material < 0 else model.mat_rgba[material]
        # A model with meshes hides its collision shapes in the groups from 3 on.
        if points is not None and colour[3] and (model.geom_group[geom] < 3 or not model.nmesh):
            flat = self._projected(data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T)
            with suppress(QhullError):
                fill = tuple((255 * colour[:3].clip(0, 1)).astype(int).tolist())
                pen.polygon(flat[ConvexHull(flat).vertices].ravel().tolist(), fill, _OUTLINE)

    def _draw_ground(self, pen: ImageDraw.ImageDraw, model: mujoco.MjModel, data: mujoco.MjData, span: float) -> None:
        is_ground = np.isin(model.geom_type, (int(_Geom.mjGEOM_PLANE), int(_Geom.mjGEOM_HFIELD)))
        if not is_ground.any():
            return
        ground, tile = int(is_ground.argmax()), span / 8
        first = np.floor(self._centre[:2] / tile).astype(int) - _TILES_ACROSS // 2
        cells = first + np.moveaxis(np.indices((_TILES_ACROSS + 1,) * 2), 0, -1)
        heights = np.full(cells.shape[:2], data.geom_xpos[ground, 2])
        for place in np.ndindex(heights.shape) if model.geom_type[ground] == int(_Geom.mjGEOM_HFIELD) else ():
            above = np.append(cells[place] * tile, heights[place] + 10)
            heights[place] = above[2] - abs(mujoco.mj_rayHfield(model, data, ground, above, np.array([0.0, 0.0, -1.0])))
        corners = self._projected(np.dstack([cells * tile, heights]))
        for y, x in product(reversed(range(_TILES_ACROSS)), range(_TILES_ACROSS)):
            outline = corners[[x, x + 1, x + 1, x], [y, y, y + 1, y + 1]]
            pen.polygon(outline.ravel().tolist(), _TILES[cells[x, y].sum() % 2])


def _anchor(model: mujoco.MjModel, data: mujoco.MjData, body: int) -> Floats:
    has_hinge = model.body_jntnum[body] and not floating_roots(model)[body]
    return data.xanchor[model.body_jntadr[body]] if has_hinge else data.xpos[body]


def _first_view(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[np.ndarray, float, Floats]:
    moving = moving_bodies(model)
    root = np.argmax(np.bincount(model.body_rootid, model.body_mass * moving))
    parts = np.flatnonzero((model.body_rootid == root) & moving)
    points = np.vstack([data.xpos[parts], data.xipos[parts], data.geom_xpos[np.isin(model.geom_bodyid, parts)]])
    if floating_roots(model)[parts].any():
        return parts, 1.9 * max(np.ptp(points, axis=0).max(), 0.1), (points.min(axis=0) + points.max(axis=0)) / 2
    return parts, 2.0 * max(np.linalg.norm(points - data.xpos[parts[0]], axis=1).max(), 0.1), data.xpos[parts[0]].copy()


def _camera_axes(gravity: Floats) -> Floats:
    """Return the picture's right and up, and the direction towards the viewer, in the world's frame.

    The projection is oblique. So level ground has a level edge, and the far legs do not hide behind the near ones.
    """
    up = -gravity / np.linalg.norm(gravity) if gravity[2] < 0 else np.array([0.0, 0.0, 1.0])
    right = np.cross([0.0, 1.0, 0.0], up)
    right /= np.linalg.norm(right)
    depth = np.cross(up, right)
    return np.array([right + _SLANT[0] * depth, up + _SLANT[1] * depth, -depth])
