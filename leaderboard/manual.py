"""The manual, as pages of the site and an index for its search."""

import re
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

TERM = re.compile(r"<tr>\n<td>([^<]+)</td>")  # the first cell of a glossary's row


@dataclass
class Passage:
    """What stands under one heading."""

    title: str
    anchor: str
    words: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Chapter:
    name: str
    html: str
    passages: list[Passage]


def anchor_of(title: str) -> str:
    """As MkDocs makes it, so that the manual's own links hold."""
    return re.sub(
        r"[-\s]+", "-", re.sub(r"[^a-z0-9_\s-]", "", title.lower().replace("ℓ", "l")).strip()
    )


@cache
def chapters() -> list[Chapter]:
    return list(map(_chapter, sorted(Path(str(files("harness.docs"))).glob("*.md"))))


def _chapter(path: Path) -> Chapter:
    parser = MarkdownIt().enable("table")
    tokens, passages = parser.parse(path.read_text("utf-8")), list[Passage]()
    for before, token in pairwise(tokens):
        if token.type == "fence":
            passages[-1].words.append(token.content)
        elif before.type == "heading_open":
            passages.append(Passage(_text(token), anchor_of(_text(token))))
            before.attrSet("id", passages[-1].anchor)
        elif token.children:
            passages[-1].words.append(_text(token))
    html = parser.renderer.render(tokens, parser.options, {})
    html = re.sub(r'(href="\w+)\.md\b', r"\1.html", html)
    html = html.replace('<a href="https:', '<a rel="nofollow noopener" href="https:')
    html = html.replace("<table>", '<div class="scroll" tabindex="0"><table>')
    if path.stem == "glossary":
        html = TERM.sub(lambda term: f'<tr id="{anchor_of(term[1])}"><td>{term[1]}</td>', html)
    return Chapter(path.stem, html.replace("</table>", "</table></div>"), passages)


def _text(inline: Token) -> str:
    parts = (child for child in inline.children or () if child.type != "html_inline")
    return "".join(" " if part.type == "softbreak" else part.content for part in parts)


def search_index() -> list[tuple[str, str, str, str]]:
    """For each passage: its address, its chapter's title, its own, and its text."""
    return [
        (
            f"{chapter.name}.html#{own.anchor}",
            chapter.passages[0].title,
            own.title,
            " ".join(own.words),
        )
        for chapter in chapters()
        for own in chapter.passages
    ]
