"""Decides which stored episodes a study may reuse, and stores the episodes that it plays."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from simshift.analysis.episode import Episode
from simshift.analysis.study.batches import Batch
from simshift.analysis.study.folder import ResultFolder
from simshift.analysis.study.journal import Journal


class EpisodeStore:
    """The finished batches of one study. The constructor opens or creates the folder's journal.

    Sometimes the digests cannot prove that the finished study in the folder is the same study. Then all episodes are
    played again, and the folder is not changed until `verify` has compared the results.

    Args:
        header: The description of the study that the journal stores.
        has_user_code: Whether a task runs code that may read files that no digest covers.
        play: Plays a batch. It is used to test whether a policy without a digest has changed.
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
        self._journal = None if must_compare else folder.open_journal(header, self._reproduces_last_batches)

    def _reproduces_last_batches(self, journal: Journal) -> bool:
        """Whether each policy without a digest reproduces the episodes of its last stored batch."""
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
        """Store a finished batch. If the results must be compared first, keep it in memory until `verify`."""
        if self._journal:
            self._journal.put(batch, episodes)
        else:
            self._held_back.append((batch, episodes))

    def verify(self, results: Mapping[str, Any]) -> None:
        """Raise `ShiftError` if all episodes were played again and the results differ from the stored results."""
        if self._journal:
            return
        if not _agrees((self.folder.finished or {}).get("policies"), results["policies"]):
            self.folder.refuse({}, "the same settings now give other returns, so the task or a policy has changed")
        with closing(self.folder.open_journal(self._header, None)) as journal:
            for batch, episodes in self._held_back:
                journal.put(batch, episodes)

    def close(self) -> None:
        """Close the journal."""
        if self._journal:
            self._journal.close()


def _agrees(stored: Any, new: Any) -> bool:
    """Whether new results equal stored results. The stored results may lack keys that a later release added."""
    if isinstance(stored, dict) and isinstance(new, dict):
        # Skip the summary. It is derived from the other entries, and depends on which conditions it includes.
        keys = stored.keys() - {"summary"} if "conditions" in stored else stored.keys()
        return all(key in new and _agrees(stored[key], new[key]) for key in keys)
    if isinstance(stored, list) and isinstance(new, list):
        return len(stored) == len(new) and all(map(_agrees, stored, new))
    return bool(stored == new)
