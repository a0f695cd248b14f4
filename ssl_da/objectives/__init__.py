"""Loss terms, their hooks, and the module that sums them."""
