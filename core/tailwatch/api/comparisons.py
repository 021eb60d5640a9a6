"""Two sets of requests side by side, and the deploys between them."""
