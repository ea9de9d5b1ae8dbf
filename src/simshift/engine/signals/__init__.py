"""Shifts of signals (observations, actions, rewards and costs) and of their timing."""
