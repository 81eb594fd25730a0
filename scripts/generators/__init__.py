"""One module for each family of generated files that needs nothing beyond `make dev`."""
