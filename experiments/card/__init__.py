"""One command that tests and times gemtheory on a CUDA card, and a simulated card for machines that have none."""
