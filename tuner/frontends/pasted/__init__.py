"""Finds a graph in what a person sends: a file, a mail or a forum post."""

from tuner.frontends.pasted.documents import find_document
from tuner.frontends.pasted.finding import Language, Paste, find_paste

__all__ = ["Language", "Paste", "find_document", "find_paste"]
