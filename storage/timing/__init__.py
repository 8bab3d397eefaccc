"""Where the time of past runs went: each run's totals, and the queries over them."""
