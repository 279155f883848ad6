"""What the boots of one command on one machine share."""

from pathlib import Path

from pydantic import Field

from specctl.common.model import Model
from specctl.experiment.machine import Machine
from specctl.record.store import new_id
from specctl.runner.kit import ServerKit


class Invocation(Model):
    """A speed-up is formed only within one. It can be handed to a worker process as JSON."""

    id: str = Field(default_factory=new_id)
    kit: ServerKit
    machine: Machine
    run: Path
    prompts: Path  # the run folder, or for a private run a folder outside the record
    scratch: Path  # where its boots leave things for each other
    original: Path | None = None  # the run that is being reproduced
