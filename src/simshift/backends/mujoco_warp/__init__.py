"""The backend for MuJoCo Warp."""
