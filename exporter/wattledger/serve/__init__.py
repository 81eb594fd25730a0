"""HTTP and exposition, for both servers."""
