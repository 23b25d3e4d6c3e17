"""Pure computation: validated specs in, numbers out. No files, Hydra or plotting."""
