"""The engine again, compiled, for the commonest fleet: one model on GPUs of its own, with or without pools.

`engine/` is the reference. Functions here have the names of those there, and tests hold the two to the same
log, bit for bit. So change both, or have `choice.py` leave the new feature to the reference.
"""
