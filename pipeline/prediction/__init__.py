"""A prediction for each row of a measurement table, one module for each kind of table."""
