"""`streamdet reset`."""

from typing import Annotated

import typer

from streamdet.cli.options import ConfigFile, Settings


def command(
    config: ConfigFile = None,
    settings: Settings = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Forget a group's model, state and offsets. Alerts and dead letters stay."""
    from streamdet.config import load_config
    from streamdet.kafka import clients
    from streamdet.kafka.failures import explained
    from streamdet.kafka.reset import reset, state_topics

    kafka = load_config(config, settings or ()).kafka
    with explained(kafka), clients.admin(kafka) as admin:
        doomed = ", ".join([f"the offsets of group {kafka.group}", *state_topics(admin, kafka)])
        if not yes:
            typer.confirm(f"Delete {doomed} at {kafka.bootstrap_servers}?", abort=True)
        reset(admin, kafka)
    typer.echo(f"Deleted {doomed}.")
