"""Frozen, validated descriptions of what runs and what it runs on."""
