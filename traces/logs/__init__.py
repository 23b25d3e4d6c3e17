"""Parsers of the text that benchmarks and training frameworks print."""
