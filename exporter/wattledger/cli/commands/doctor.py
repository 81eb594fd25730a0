from pathlib import Path

import click

from wattledger.cli import options
from wattledger.host import Host

_COLOURS = {"ok": "green", "measured": "green", "covered": "green", "down": "red", "absent": "dim"}


@click.command("doctor")
@options.config_file
@options.state_dir
@options.node_name
@options.host
def command(config_file: Path | None, state_dir: Path, node_name: str, host: Host) -> None:
    """Say what can be measured here, and how to mend the rest.

    Exits with 1 if something that should work does not.
    """
    from rich.console import Console
    from rich.text import Text

    from wattledger.node.doctor import examine

    findings = examine(options.read_config(config_file), host, node_name, state_dir)
    console = Console(soft_wrap=True)  # This keeps a remedy's command on one line, to be copied.
    for heading, rows in findings.items():
        console.print(heading, style="bold")
        for row in rows:
            state = f"  {row.state:<10}", _COLOURS.get(row.state, "yellow")
            text = ": ".join(filter(None, (row.subject, row.detail)))
            console.print(Text.assemble(state, text))
            if row.remedy:
                console.print(Text(f"{'':<12}→ {row.remedy}", "cyan"))
    if any(row.state == "down" for rows in findings.values() for row in rows):
        raise SystemExit(1)
