"""Rackcast's speed, beside its last release and its peers. Run `python -m benchmarks --help`."""
