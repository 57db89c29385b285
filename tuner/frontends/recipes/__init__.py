"""Operators that several formats have and we do not, each spelt once in ours."""
