"""Before and beside a fit: how many factors there are, and how reliable a scale is."""
