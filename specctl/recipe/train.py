"""The `train` section of a recipe."""

from specctl.common.model import StrictModel


class Train(StrictModel):
    """How to train a draft."""
