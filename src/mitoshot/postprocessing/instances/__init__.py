"""Instance separation: distance map, watershed and region adjacency graph."""
