"""What nodes that share a store keep in it for each other."""
