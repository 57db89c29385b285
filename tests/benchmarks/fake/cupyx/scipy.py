from scipy import special

__all__ = ["special"]
