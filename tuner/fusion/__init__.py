"""Groups of stages, the plans made of them, and why a group may be illegal."""
