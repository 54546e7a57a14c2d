"""The three networks as torch modules. They define the maths, and they train.

Dropout is explicit: `forward` takes one mask for each dropped layer, already divided by the keep
rate, whose leading axis broadcasts over the rows. Training draws fresh masks; scoring uses the ones
in the model file, and masks of ones for the pass without dropout.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class EncoderDecoder(nn.Module):
    """Reads a whole window into a code, then writes the target window from the code alone."""

    def __init__(self, channels: int, hidden: int, window: int, backwards: bool) -> None:
        super().__init__()
        self.encoder = nn.LSTM(channels, hidden, batch_first=True)
        self.decoder = nn.LSTM(hidden, hidden, batch_first=True)
        self.output = nn.Linear(hidden, channels)
        for lstm in (self.encoder, self.decoder):
            _start_with_long_memory(lstm)
        self.backwards = backwards  # restoring the newest step first is much easier to learn
        self.mask_shapes = [(window, channels), (hidden,), (hidden,)]

    def forward(self, x: Tensor, masks: Sequence[Tensor]) -> Tensor:
        """[rows, window, channels] to the same shape."""
        on_input, on_code, on_output = masks
        code = self.encoder(x * on_input)[0][:, -1] * on_code
        h = self.decoder(code[:, None].expand(-1, x.shape[1], -1))[0]
        y: Tensor = self.output(h * on_output[:, None])
        return y.flip(1) if self.backwards else y


class Aligned(nn.Module):
    """Park and Yun's network: output t sees the inputs up to t only."""

    def __init__(self, channels: int, hidden: int, window: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(channels, hidden, batch_first=True)
        self.output = nn.Linear(hidden, channels)
        self.mask_shapes = [(window, channels), (hidden,)]

    def forward(self, x: Tensor, masks: Sequence[Tensor]) -> Tensor:
        """[rows, window, channels] to the same shape."""
        on_input, on_output = masks
        y: Tensor = self.output(self.encoder(x * on_input)[0] * on_output[:, None])
        return y


class Forecaster(nn.Module):
    """Forecasts the next reading, carrying its state from one reading to the next.

    Only the output layer is dropped, so all passes share one state. `carry` passes a share of each
    channel straight through, so that the forecast follows a channel out of its training range.
    """

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(channels, hidden, batch_first=True)
        self.output = nn.Linear(hidden, channels)
        self.carry = nn.Parameter(torch.zeros(channels))
        self.mask_shapes = [(hidden,)]

    def forward(self, x: Tensor, masks: Sequence[Tensor]) -> Tensor:
        """[rows, steps, channels] from a zero state to the reading after each step."""
        return self.read_out(x, self.encoder(x)[0], masks[0][:, None])

    def read_out(self, x: Tensor, h: Tensor, mask: Tensor) -> Tensor:
        y: Tensor = self.output(h * mask) + self.carry * x
        return y


class DenseAutoencoder(nn.Module):
    """Legrand et al.'s denoising autoencoder, with dropout before every layer."""

    def __init__(self, widths: Sequence[int]) -> None:
        """`widths` runs from the input to the output."""
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        self.mask_shapes = [(width,) for width in widths[:-1]]

    def forward(self, x: Tensor, masks: Sequence[Tensor]) -> Tensor:
        """[rows, features] to the same shape."""
        for depth, (layer, mask) in enumerate(zip(self.layers, masks, strict=True)):
            x = layer((x.relu() if depth else x) * mask)
        return x


def _start_with_long_memory(lstm: nn.LSTM) -> None:
    """Orthogonal recurrence and an open forget gate: a whole window must pass through the code."""
    recurrent, bias = (lstm.get_parameter(name).data for name in ("weight_hh_l0", "bias_hh_l0"))
    for gate, gain in zip(recurrent.chunk(4), (1, 1, 1.5, 1), strict=True):
        nn.init.orthogonal_(gate, gain)
    bias.chunk(4)[1].add_(1)


Module = EncoderDecoder | Aligned | Forecaster | DenseAutoencoder
