"""From YAML files and overrides to validated scenarios and experiments."""
