"""Curricula change the ranges of shifts during training, according to the results of episodes."""
