"""Declarations as data: shifts, schedules, the parameter vocabulary, validation and errors."""
