"""One training loop, for a stack of networks or a single one."""
