"""Operators, their index formulas and their float64 meaning."""
