"""Studies: grids of comparisons that resume, their confirmation, and the benchmark."""
