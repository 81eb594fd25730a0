"""The parts of a status page. Text is escaped here, and only `Html` passes as markup."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from wattledger.records import Health

_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E"
    "%3Cpath d='M9 0 2 9h5l-1 7 8-10H9z' fill='%2317935b'/%3E%3C/svg%3E"
)


class Html(str):
    """Markup that this module made."""


def _safe(*parts: str) -> str:
    return "".join(part if isinstance(part, Html) else escape(part) for part in parts)


def badge(text: str, tone: str = "plain") -> Html:
    """`tone` is `good`, `warn`, `bad` or `plain`."""
    return Html(f'<span class="badge {escape(tone)}">{_safe(text)}</span>')


def noted(text: str, note: str) -> Html:
    return Html(f"{_safe(text)}<small>{_safe(note)}</small>")


def bar(part: float, text: str) -> Html:
    return Html(f'{_safe(text)}<span class="bar"><i style="width:{max(0, min(1, part)):.1%}"></i></span>')


def notice(text: str) -> Html:
    return Html(f'<p class="notice">{_safe(text)}</p>')


def tiles(*figures: tuple[str, str, str]) -> Html:
    """Each figure is a title, a value and a note."""
    cells = (
        f"<div>{_safe(title)}<b>{_safe(value)}</b><small>{_safe(note)}</small></div>"
        for title, value, note in figures
    )
    return Html(f'<section class="tiles">{"".join(cells)}</section>')


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> Html:
    """A header that starts with `>` marks a column of figures."""
    classes = [' class="figure"' if header.startswith(">") else "" for header in headers]

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(classes, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{css}>{_safe(cell)}</{tag}>' for css, cell in pairs)}</tr>"

    head = row("th", [header.removeprefix(">") for header in headers])
    body = (
        "".join(row("td", cells) for cells in rows) or f'<tr><td colspan="{len(headers)}">None yet.</td></tr>'
    )
    return Html(
        f'<section><h2>{_safe(title)}</h2><div class="card"><table>{head}{body}</table></div>'
        f"<small>{_safe(note)}</small></section>"
    )


def sources(healths: Iterable[Health]) -> Html:
    tones = {"up": "good", "down": "bad"}
    rows = [
        (health.source, badge(health.state, tones[health.state]), noted(health.detail, health.remedy))
        for health in healths
        if health.state != "absent"
    ]
    return table("Sources", ("Source", "State", "Detail"), rows)


def page(title: str, *sections: Html) -> str:
    style = files(__package__).joinpath("page.css").read_text()
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta http-equiv="refresh" content="5">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{_safe(title)} · wattledger</title><link rel="icon" href="{_ICON}"><style>{style}</style>'
        f'<header><h1><img alt="" src="{_ICON}">wattledger <span>{_safe(title)}</span></h1>'
        f'<a href="metrics">Metrics</a></header><main>{_safe(*sections)}</main></html>'
    )
