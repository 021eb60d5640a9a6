"""The Dash pages. They know the rest of tailwatch only through the JSON API."""
