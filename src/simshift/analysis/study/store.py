"""Decides which of a folder's stored episodes a study may use, and stores the ones that it plays."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from simshift.analysis.episode import Episode
from simshift.analysis.study.batches import Batch
from simshift.analysis.study.folder import ResultFolder
from simshift.analysis.study.journal import Journal


class EpisodeStore:
    """The finished batches of one study. Building one opens or begins the folder's journal.

    Where digests cannot show that the folder's finished study is this one, everything is played again. The folder is
    then left alone until `verify` has compared the results.

    Args:
        header: What the journal keeps about the study.
        has_user_code: Whether a task runs code that may read files of which there is no digest.
        play: Plays a batch, to see whether a policy without a digest is still the same.
    """

    def __init__(
        self,
        folder: ResultFolder,
        header: Mapping[str, Any],
        has_user_code: bool,
        play: Callable[[Batch], list[Episode]],
    ) -> None:
        self.folder, self._header, self._play = folder, header, play
        self._without_digest = [name for name, digest in header["digests"].items() if digest is None]
        self._held_back: list[tuple[Batch, list[Episode]]] = []
        is_in_doubt = has_user_code or self._without_digest or folder.lacks_inputs
        must_compare = folder.finished is not None and is_in_doubt
        self._journal = None if must_compare else folder.open_journal(header, self._replays)

    def _replays(self, journal: Journal) -> bool:
        """Whether each policy that has no digest plays its last stored batch as it did."""
        for name in self._without_digest:
            for text, episodes in journal.finished(name):
                if sorted(self._play(Batch.from_text(text))) != sorted(episodes):
                    return False
                break
        return True

    def get(self, batch: Batch) -> list[Episode] | None:
        """Return a batch's episodes, if they are stored and can be trusted."""
        return self._journal.get(batch.key) if self._journal else None

    def put(self, batch: Batch, episodes: list[Episode]) -> None:
        """Keep a finished batch."""
        if self._journal:
            self._journal.put(batch, episodes)
        else:
            self._held_back.append((batch, episodes))

    def verify(self, results: Mapping[str, Any]) -> None:
        """Raise `ShiftError` if everything was played again, and came out otherwise than the folder has it."""
        if self._journal:
            return
        if not _agrees((self.folder.finished or {}).get("policies"), results["policies"]):
            self.folder.refuse({}, "the same settings now give other returns, so the task or a policy has changed")
        with closing(self.folder.open_journal(self._header, None)) as journal:
            for batch, episodes in self._held_back:
                journal.put(batch, episodes)

    def close(self) -> None:
        """Let go of the journal."""
        if self._journal:
            self._journal.close()


def _agrees(stored: Any, found: Any) -> bool:
    """Whether results are the stored ones, which an earlier release may have written with fewer keys."""
    if isinstance(stored, dict) and isinstance(found, dict):
        # A summary only follows from the rest, and also depends on which conditions it is over.
        keys = stored.keys() - {"summary"} if "conditions" in stored else stored.keys()
        return all(key in found and _agrees(stored[key], found[key]) for key in keys)
    if isinstance(stored, list) and isinstance(found, list):
        return len(stored) == len(found) and all(map(_agrees, stored, found))
    return bool(stored == found)
