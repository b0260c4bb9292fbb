"""Results on disk. The format is described in docs/store.md. Nothing here imports torch or the user's code."""
