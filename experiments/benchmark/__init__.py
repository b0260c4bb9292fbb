"""gemtheory beside other ways of doing the same work."""
