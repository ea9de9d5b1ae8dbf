"""Shifts of what passes between task and policy: observations, actions, rewards, costs and their timing."""
