"""Speed as ratios: both sides of each are measured in one run. See docs/design/performance.md."""
