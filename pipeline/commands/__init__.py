"""One module per command of `rackcast`; see `rackcast.pipeline.cli` for what each defines."""
