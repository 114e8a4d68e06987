"""Speed and accuracy beside the peers. `docs/benchmarks.md` has the method and the figures."""
