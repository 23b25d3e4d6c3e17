"""The numbers that the README and the docs take from the model: one module for each subject.

A module defines `numbers(reference)`, which returns text by name. `reference("NAME")` reads the table
results/reference/NAME.csv, and is all it takes to have that table tracked. `markers.py` puts the text in.
"""

import pkgutil
from collections.abc import Callable
from importlib import import_module

import pandas as pd

Reference = Callable[[str], pd.DataFrame]
DocNumbers = dict[str, str]


def all_numbers(reference: Reference) -> DocNumbers:
    found: DocNumbers = {}
    for module in pkgutil.iter_modules(__path__):
        numbers = import_module(f"{__name__}.{module.name}").numbers(reference)
        if twice := found.keys() & numbers.keys():
            raise ValueError(f"{module.name}.py defines {', '.join(sorted(twice))} again. Rename it.")
        found |= numbers
    return found
