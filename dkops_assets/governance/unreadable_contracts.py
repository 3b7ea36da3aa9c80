"""Tells a finding from the echo of a file that could not be loaded, which is an error already."""

from contextlib import suppress
from functools import cached_property

from dkops_assets.contracts.documents import Unreadable, read_text
from dkops_assets.contracts.names import TIERS
from dkops_assets.graph.model import Key
from dkops_assets.graph.project import Project


class UnreadableContracts:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._errors = project.loading_errors

    @cached_property
    def policy(self) -> bool:
        """The policy, or the key that names it, has a mistake."""
        label = self._project.policy_file and self._project.label(self._project.policy_file)
        return any(
            error.file == label or error.message.startswith("policy:") for error in self._errors
        )

    @cached_property
    def domains(self) -> bool:
        """A listed domain was not found, or the list itself could not be read."""
        settings = self._project.settings
        errors = [
            error for error in self._errors if error.file == self._project.label(settings.file)
        ]
        return any(
            error.message.startswith("domains") or not settings.project.domains for error in errors
        )

    def may_define(self, key: Key) -> bool:
        if key.domain not in self._project.graph.domains:
            return self.domains
        tier, _, dataset = key.entity.partition("_")
        name = dataset if tier in TIERS else key.entity
        return any(domain == key.domain and name in text for domain, text in self._texts)

    def may_read(self, key: Key) -> bool:
        return self.domains or any(key.entity in text for _, text in self._texts)

    @cached_property
    def _texts(self) -> list[tuple[str, str]]:
        texts = []
        for domain, label in {(error.domain, error.file) for error in self._errors if error.domain}:
            texts.append((domain, label))
            with suppress(
                Unreadable
            ):  # that is the error being reported; the file's name is then all there is
                texts.append((domain, read_text(self._project.settings.root / label)))
        return texts
