"""Datacenter co-design: the best plan, searched again at every point of a space of hardware."""
