"""The numbers that the README and the docs quote from the model: one module for each page.

A module defines `quotes(reference)`, which returns text by name. `reference("NAME")` reads the table
results/reference/NAME.csv, and is all it takes to have that table tracked. `markers.py` puts the text in.
"""

import pkgutil
from collections.abc import Callable
from importlib import import_module

import pandas as pd

Reference = Callable[[str], pd.DataFrame]
Quotes = dict[str, str]


def all_quotes(reference: Reference) -> Quotes:
    found: Quotes = {}
    for module in pkgutil.iter_modules(__path__):
        quotes = import_module(f"{__name__}.{module.name}").quotes(reference)
        if twice := found.keys() & quotes.keys():
            raise ValueError(f"{module.name}.py defines {', '.join(sorted(twice))} again. Rename it.")
        found |= quotes
    return found
