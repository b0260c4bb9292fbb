"""From `Runs` to estimates with intervals. Nothing here imports torch."""
