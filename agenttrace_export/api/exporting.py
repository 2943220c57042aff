"""`export`: one pass, with a destination at its end."""

from contextlib import ExitStack, closing

from typing_extensions import Unpack

from agenttrace_export.api.options import Paths, path_list
from agenttrace_export.api.plan import ExportOptions, ExportPlan
from agenttrace_export.api.sending import Export
from agenttrace_export.api.summary import ExportFailedError, ExportSummary
from agenttrace_export.pipeline.passes import Observer, Pass


def export(paths: Paths, **options: Unpack[ExportOptions]) -> ExportSummary:
    """Send the runs in some logs as traces. Each flag of the `export` command is a keyword.

    Raises `ValueError` for bad options and `FileNotFoundError` for a missing path, before anything is read,
    and `ExportFailedError` if the export had to stop. If it ran to its end, but spans were rejected or a
    file was unreadable, the summary's `error` and `exit_code` say so.
    """
    once = new_export(paths, options, Observer())
    once.run()
    if once.gave_up:
        raise ExportFailedError(once.summary())
    return once.summary()


def new_export(paths: Paths, options: ExportOptions, observer: Observer) -> Export:
    plan = ExportPlan(options)
    if plan.state:
        from agenttrace_export.api.state import IncrementalExport

        return IncrementalExport(path_list(paths), plan, observer)
    return WholeExport(path_list(paths), plan, observer)


class WholeExport(Export):
    """Reads everything, and remembers nothing."""

    def __init__(self, paths: list[str], plan: ExportPlan, observer: Observer) -> None:
        self._pass = Pass(paths, plan.pass_options, observer)
        super().__init__(plan, self._pass.sources, observer)

    def run(self) -> None:
        with self._noting_failure(), closing(self._pass), ExitStack() as resources:
            self._pass.start_workers()
            self._open_destination(resources)
            self._notice(*self.plan.settings.notices)
            self._send(self._pass.run(self._consumer, self._one_at_a_time))

    def _one_at_a_time(self) -> bool:
        """Workers cannot share a pace, and must know that the receiver is there before they wait for it."""
        paced = self.plan.settings.max_spans_per_second is not None
        return self._consumer().sends and (paced or not self.account.tally.reached)

    def _count_reading(self) -> None:
        self.account.add_reading(self._pass)
        self.account.counts = self._pass.counts
