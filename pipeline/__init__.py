"""Configuration, commands, workflow stages, studies and reports."""
