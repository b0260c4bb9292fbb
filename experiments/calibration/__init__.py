"""How often each interval that gemtheory prints covers the truth."""
