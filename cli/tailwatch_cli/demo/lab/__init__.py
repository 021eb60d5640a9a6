"""Small services under steady traffic, and every kind of fault that can be done to them."""
