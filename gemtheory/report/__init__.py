"""What there is to say and show about a store's runs: tables, figures, and one HTML page of both."""
