"""What a simulated camera looks at."""
