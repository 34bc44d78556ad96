"""One start of the learner. The newest owns the run, and the run's folder is what says which that is."""

import contextlib
import itertools
import secrets

from paceline.errors import PacelineError
from paceline.run_folder import RunFolder


class Incarnation:
    """Making one fences out every earlier learner.

    `settings` is a digest of all that decides what is sampled and learnt. A log written under others is of no use.
    """

    def __init__(self, folder: RunFolder, settings: str) -> None:
        self._folder = folder
        folder.incarnations.mkdir(exist_ok=True)
        for self._number in itertools.count(1):
            # The random part tells apart two runs that used the same path one after the other.
            self.name = f"{self._number}-{secrets.token_hex(8)}-{settings}"
            with contextlib.suppress(FileExistsError), (folder.incarnations / str(self._number)).open("x") as file:
                file.write(self.name)
                break
        before = self._named(self._number - 1)
        self.predecessor = before if before.endswith(settings) else ""
        """The one whose log may be replayed."""
        folder.remove_drafts()

    def check(self, log_owner: str = "") -> None:
        """Raises if this learner has been fenced out: by the folder, or by an owner of the log that it cannot know."""
        known = log_owner in ("", self.name) or log_owner in map(self._named, range(1, self._number))
        replaced = self._named(self._number) != self.name
        if not known or replaced or (self._folder.incarnations / str(self._number + 1)).exists():
            raise PacelineError(f"another learner has taken over the run in {self._folder.path}, so this one stops")

    def _named(self, number: int) -> str:
        try:
            return (self._folder.incarnations / str(number)).read_text()
        except FileNotFoundError:
            return ""
