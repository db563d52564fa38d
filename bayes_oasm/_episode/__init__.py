"""Episodes: K greedy picks, and the compiled loop over them."""
