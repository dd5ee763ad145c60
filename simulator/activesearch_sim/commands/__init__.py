"""One module per command. Each has `register(app)`, and defers slow imports until the command runs."""
