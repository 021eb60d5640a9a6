"""Sets two groups of requests side by side, and marks the deploys between them."""
