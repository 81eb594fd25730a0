"""From readings to stored joules: growth, idle baselines, attribution and the books."""
