"""From a group of stages and a schedule to loops."""
