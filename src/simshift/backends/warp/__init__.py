"""The kernels that the MuJoCo Warp and Newton backends share."""
