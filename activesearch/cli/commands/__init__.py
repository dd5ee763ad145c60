"""One module per command. Each defines `register(app)`, and defers slow imports until its command runs."""
