"""The demo: a real model, real traffic and a real fault."""
