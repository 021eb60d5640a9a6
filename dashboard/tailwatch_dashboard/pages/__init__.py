"""The screens. Each has a `layout` and a `register` that adds its callbacks."""
