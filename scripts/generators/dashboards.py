"""The Grafana dashboards."""

from importlib import import_module

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.source.board import PAGES


def files() -> dict[str, str]:
    encoder = JSONEncoder(sort_keys=True, indent=2, ensure_ascii=False)
    boards = {page: import_module(f"dashboards.source.{page}").build() for page in PAGES}
    return {f"dashboards/{page}.json": encoder.encode(board) + "\n" for page, board in boards.items()}
