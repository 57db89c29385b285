"""Source text as coloured HTML."""

from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name


def highlighted(code: str, language: str = "c") -> Markup:
    """The inside of a `<pre class="code">`. Each line is closed by itself, so it can be split into lines."""
    return Markup(highlight(code, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True)))
