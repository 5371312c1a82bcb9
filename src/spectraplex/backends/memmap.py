"""The back end for memory maps: each pass reads, uses and discards each block of rows."""

from collections.abc import Callable, Iterator

from spectraplex.backends.base import Backend


class StreamingBackend(Backend):
    """The chunks `transform(block, *arguments)` of another back end's blocks, never stored."""

    def __init__(
        self, blocks: Backend, transform: Callable[..., object], *arguments: object
    ) -> None:
        self.blocks = blocks
        self.transform = transform
        self.arguments = arguments

    def map[Result](self, function: Callable[..., Result], *arguments: object) -> Iterator[Result]:
        return self.blocks.map(
            lambda block: function(self.transform(block, *self.arguments), *arguments)
        )

    def derive(self, function: Callable[..., object], *arguments: object) -> Backend:
        return StreamingBackend(self, function, *arguments)
