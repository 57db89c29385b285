"""Times fusetune's bundles against other runtimes. docs/performance.md describes the method."""
