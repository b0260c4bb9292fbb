"""Our training loop. The plain back end defines it, and a faster one runs only what it can reproduce."""
