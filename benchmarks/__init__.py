"""Speed and accuracy beside the peers. docs/benchmarks.md has the figures."""
