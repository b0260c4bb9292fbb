"""The functions and objects that a user supplies: whose they are, their hashes, and copies of them."""
