"""Fabrics, rank placement and collective algorithms."""
