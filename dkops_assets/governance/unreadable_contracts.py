"""Tells a real finding from the echo of a file that could not be loaded.

Such a file is already reported as an error. Without it, its tables seem not to exist and its
inputs seem unread, and the rules ask here before they report that as well.
"""

import re
from difflib import get_close_matches
from functools import cached_property

from dkops_assets.contracts.documents import UnreadableDocument, read_text
from dkops_assets.contracts.names import TIERS
from dkops_assets.graph.model import Key
from dkops_assets.graph.project import Project


class UnreadableContracts:
    """Guesses what the files of a project that cannot be loaded might have said."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._errors = project.loading_errors

    @cached_property
    def is_policy_broken(self) -> bool:
        """Whether the policy, or the project file's key that names it, has a mistake."""
        policy_label = None
        if self._project.policy_file:
            policy_label = self._project.label(self._project.policy_file)
        return any(
            error.file == policy_label or error.message.startswith("policy:")
            for error in self._errors
        )

    @cached_property
    def may_lack_domains(self) -> bool:
        """Whether a listed domain was not found, or the list of domains may have been lost."""
        settings = self._project.settings
        project_file = self._project.label(settings.file)
        errors = [error for error in self._errors if error.file == project_file]
        if not settings.project.domains:
            return bool(errors)
        return any(error.message.startswith("domains") for error in errors)

    @cached_property
    def may_hide_subjects(self) -> bool:
        """Whether a table may hold a subject's identifiers without being known to.

        The key `subject` also marks the columns upstream, in other domains too. A file that cannot
        be loaded may have a flow through which a mark spreads. It may also have that key itself:
        if it has a similar word, or if it is empty or unreadable, and so shows nothing.
        """
        if not self._contents:
            return False
        if self._project.subjects:
            return True
        for text in self._contents.values():
            words = set(re.findall(r"\w+", text.lower()))
            if not words or get_close_matches("subject", words, cutoff=0.8):
                return True
        return False

    def may_define(self, key: Key) -> bool:
        """Tell whether an entity may be missing only because a file cannot be loaded.

        It may if such a file in its domain mentions its name, with or without the tier.
        """
        if key.domain not in self._project.graph.domains:
            return self.may_lack_domains
        tier, _, dataset = key.entity.partition("_")
        name = dataset if tier in TIERS else key.entity
        return any(domain == key.domain and name in text for domain, text in self._texts)

    def may_read(self, key: Key) -> bool:
        """Tell whether an entity may have a reader in a file or domain that cannot be loaded."""
        return self.may_lack_domains or any(key.entity in text for _, text in self._texts)

    @cached_property
    def _texts(self) -> list[tuple[str, str]]:
        """The texts in which to search for names: `(domain, text)` pairs of the files that failed.

        Each file gives one pair with its path, and one with its content.
        """
        texts = []
        for (domain, label), content in self._contents.items():
            texts += [(domain, label), (domain, content)]
        return texts

    @cached_property
    def _contents(self) -> dict[tuple[str, str], str]:
        """The text of each file that failed, by its domain and path. An unreadable one has ""."""
        contents = {}
        failed_files = {(error.domain, error.file) for error in self._errors if error.domain}
        for domain, label in failed_files:
            try:
                contents[domain, label] = read_text(self._project.settings.root / label)
            except UnreadableDocument:  # That is the error which is reported for the file.
                contents[domain, label] = ""
        return contents
