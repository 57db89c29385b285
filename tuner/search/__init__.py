"""Spending a budget on trials, and reporting what they showed."""
