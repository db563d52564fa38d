"""Results at the edge: labels, tables, plots, ArviZ data and files."""
