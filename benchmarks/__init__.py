"""Speed as a ratio to the fastest peer in the same run. See docs/benchmarks.md."""
