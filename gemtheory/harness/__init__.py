"""From a `Study` to stored `Runs`: check, plan, dispatch."""
