"""Watching a launch's output for failures, and for the first training step."""

from collections.abc import Callable

from safe_torchrun.diagnose.ledger import Ledger
from safe_torchrun.diagnose.stream import Stream
from safe_torchrun.records.finding import Finding

# Every line of a stream's start is read, even with no mark of an error: start-up is where the unusual
# ones appear, and this much costs a fraction of a second at worst.
_UNFILTERED_BYTES = 1 << 19


class Watcher:
    """Callbacks run on the thread that feeds the stream: `on_step` once, `on_finding` for each new one."""

    def __init__(
        self, on_step: Callable[[], None] | None = None, on_finding: Callable[[Finding], None] | None = None
    ) -> None:
        self._ledger = Ledger(on_step, on_finding)

    def stream(self) -> Stream:
        """A sink for one pipe or file, to be fed from one thread in chunks of any size."""
        return Stream(self._ledger, _UNFILTERED_BYTES)

    @property
    def trained(self) -> bool:
        return self._ledger.trained

    def findings(self) -> tuple[Finding, ...]:
        """The heaviest findings so far, in order of appearance. None is benign."""
        return self._ledger.findings()
