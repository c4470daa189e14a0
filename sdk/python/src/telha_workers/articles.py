"""A page's title and main text, without its menus, scripts and hidden parts."""

import re
import warnings

import lxml.etree
import lxml.html
import w3lib.encoding

with warnings.catch_warnings(action="ignore"):
    # It warns that it has no SOCKS support, for downloads that it is never asked to make.
    import trafilatura

_STYLE = "translate(@style, 'ABCDEFGHIJKLMNOPQRSTUVWXYZ ', 'abcdefghijklmnopqrstuvwxyz')"
_HIDDEN = (
    f"//body//*[@hidden or contains({_STYLE}, 'display:none') or contains({_STYLE}, 'visibility:hidden')]"
)
_TABLE_RULE = re.compile(r"(\|-+)+\|")
_FORMATTING = ("abbr", "b", "em", "i", "mark", "small", "strong", "u")
# With the control characters, which lxml reads but refuses to be given.
_SPACES = re.compile("[\x00-\x20\ufffe\uffff]+")


def extract(content: bytes, content_type: str | None) -> tuple[str, list[str]]:
    """The title and the paragraphs. A table counts as one, with a line for each row."""
    _, html = w3lib.encoding.html_to_unicode(content_type, content)
    try:
        tree = lxml.html.document_fromstring(html.encode(), lxml.html.HTMLParser(encoding="utf-8"))
    except lxml.etree.ParserError:
        return "", []
    title = " ".join(tree.xpath("string((//title[not(ancestor::svg)])[1])").split())
    _join_lines(tree)
    for hidden in tree.xpath(_HIDDEN):
        hidden.drop_tree()
    # The extractor can take formatting, like line ends in the markup, for the end of a paragraph.
    lxml.etree.strip_tags(tree, *_FORMATTING)
    text = trafilatura.extract(tree, include_comments=False) or ""

    paragraphs: list[list[str]] = []
    for line in map(str.strip, text.split("\n")):
        if line.startswith("|") and paragraphs and paragraphs[-1][0].startswith("|"):
            if not _TABLE_RULE.fullmatch(line):
                paragraphs[-1].append(line)
        elif line:
            paragraphs.append([line])
    return title, ["\n".join(lines) for lines in paragraphs]


def _join_lines(tree: lxml.html.HtmlElement) -> None:
    preformatted = {element for block in tree.iter("pre") for element in block.iter()}
    for element in tree.iter(lxml.etree.Element):
        if element.text and element not in preformatted:
            element.text = _SPACES.sub(" ", element.text)
        if element.tail and element.getparent() not in preformatted:
            element.tail = _SPACES.sub(" ", element.tail)
