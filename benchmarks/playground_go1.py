"""Playground's Go1 joystick task, without the meshes that are only drawn, so that loading it needs no download."""

import re
from typing import Any
from unittest import mock

from mujoco_playground._src.locomotion.go1 import base, go1_constants, joystick

_DRAWN = re.compile(r'<mesh [^>]*/>|<geom class="visual"[^>]*/>')


def go1(**config: Any) -> Any:
    """Return the task on flat ground. `config` overrides its settings."""
    files = (go1_constants.ROOT_PATH / "xmls").glob("*.xml")
    assets = {file.name: _DRAWN.sub("", file.read_text()).encode() for file in files}
    with mock.patch.object(base, "get_assets", return_value=assets):
        return joystick.Joystick(config=joystick.default_config(), config_overrides={"impl": "jax"} | config)
