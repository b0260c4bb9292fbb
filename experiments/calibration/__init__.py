"""How often each interval that gemtheory prints covers the truth, and how often it finds a real effect."""
