"""mjlab puts an entity's name in front of the names of its parts."""

import copy

import mujoco


def without_prefix(model: mujoco.MjModel, entity: str | None) -> mujoco.MjModel:
    """Return a model in which the parts of an entity have the names that they have in its own MJCF."""
    if entity is None:
        return model
    renamed, prefix, text = copy.copy(model), f"{entity}/".encode(), model.names
    # The text of the names cannot be written, so each name is made to start after its prefix.
    for field in (field for field in dir(model) if field.startswith("name_") and field.endswith("adr")):
        starts = getattr(renamed, field)
        starts += [len(prefix) * text.startswith(prefix, start) for start in starts.tolist()] if len(starts) else 0
    return renamed
