"""Figures and tables of the paper's experiments, drawn from stored results."""
