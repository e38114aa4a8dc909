"""Block geometry, the runner that executes stages, and the resumable workspace."""
