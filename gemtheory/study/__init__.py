"""What a researcher writes down: the study, its arms, their recipes and objectives, and sweeps of them."""
