"""The MuJoCo Warp adapter: the MuJoCo adapter's knowledge, on a model that lives on a device."""
