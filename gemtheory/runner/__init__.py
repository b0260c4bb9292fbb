"""From a `Study` to stored `Runs`: check it, find what is missing, and dispatch that to workers."""
