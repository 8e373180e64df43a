"""Ways to load and run wgc's output without the hardware that it is meant for."""
