"""Fills the placeholders in contracts, and keeps secrets out of all output.

The placeholders are `{path.NAME}`, `{catalog.NAME}`, `{env}`, `{env_short}` and `${VARIABLE}`.
The value of every environment variable that is filled in counts as a secret.
"""

import os
import re
from dataclasses import dataclass, field

from dkops_assets.errors import did_you_mean

# Matches `${TOKEN}`, `{path.lake}` (a kind and a name), `{env}` and `{env_short}`.
_PLACEHOLDER = re.compile(
    r"\$\{(?P<variable>\w+)\}|\{(?P<kind>[a-z]+)\.(?P<name>[\w-]+)\}|\{(?P<env>env|env_short)\}"
)
_SECRET_KEY = re.compile(r"secret|password|token|key|sas|jaas|credential", re.IGNORECASE)
# Matches a credential among a URL's parameters, such as `sig=abc` in `?sv=1&sig=abc`.
_SECRET_IN_URL = re.compile(r"(?i)(?<=[;?&])(token|sig|password)=[^;&\s'\"]+")
_SHORTEST_SECRET = 4  # hiding "1" or "dev" everywhere would garble messages and protect nothing


@dataclass
class Secrets:
    """The values that no message may show, each with the label that is shown in its place."""

    _labels: dict[str, str] = field(default_factory=dict, repr=False)

    def add(self, value: str, label: str = "***") -> None:
        """Hide a value behind a label from now on, unless it is too short to be a secret."""
        if len(value) >= _SHORTEST_SECRET:
            self._labels.setdefault(value, label)

    def add_options(self, options: dict[str, str]) -> None:
        """Hide the value of each option whose key suggests a credential, such as `password`."""
        for key, value in options.items():
            if _SECRET_KEY.search(key) and value.lower() not in ("true", "false"):
                self.add(value)

    def add_all(self, other: "Secrets") -> None:
        """Hide all that another environment hides, as its paths may appear in our messages."""
        self._labels = other._labels | self._labels

    def redact(self, text: str) -> str:
        """Return the text with each known secret, and each credential in a URL, hidden."""
        if self._labels:
            longest_first = sorted(self._labels, key=len, reverse=True)
            any_secret = "|".join(map(re.escape, longest_first))
            text = re.sub(any_secret, lambda match: self._labels[match[0]], text)
        return _SECRET_IN_URL.sub(r"\1=***", text)


@dataclass
class Placeholders:
    """The values of the placeholders in one environment.

    Attributes:
        env: The environment's name.
        env_short: The value of `{env_short}`.
        secrets: Gains the value of each variable that is filled in.
        paths: The values of `{path.NAME}`, as absolute paths or URLs.
        catalogs: The values of `{catalog.NAME}`.
    """

    env: str
    env_short: str
    secrets: Secrets
    paths: dict[str, str] = field(default_factory=dict)
    catalogs: dict[str, str] = field(default_factory=dict)

    def fill(self, text: str, lenient: bool = False) -> str:
        """Return the text with each placeholder replaced by its value.

        Args:
            text: A value from a contract.
            lenient: Leave all variables, and placeholders without a value, as they are written.

        Raises:
            ValueError: A placeholder has no value, and `lenient` is false.
        """
        return _PLACEHOLDER.sub(lambda match: self._look_up(match, lenient), text)

    def catalog(self, name: str) -> str:
        """Return the value of `{catalog.NAME}`, which is the name itself if none is set."""
        return self.catalogs.get(name, name)

    def _look_up(self, placeholder: re.Match[str], lenient: bool) -> str:
        """Return the text that replaces one placeholder, or raise ValueError if it has no value.

        With `lenient`, a `${VARIABLE}` or an unknown path is returned as it is written. Otherwise a
        variable's value is also recorded as a secret, which messages show as `${VARIABLE}`.
        """
        kind = placeholder["kind"]
        name = placeholder["name"]
        variable = placeholder["variable"]
        if placeholder["env"] == "env":
            return self.env
        if placeholder["env"] == "env_short":
            return self.env_short
        if kind == "catalog":
            return self.catalog(name)
        if kind == "path" and name in self.paths:
            return self.paths[name]
        if lenient:
            return placeholder[0]
        if variable:
            if variable not in os.environ:
                raise ValueError(f"the environment variable {variable} is not set. Export it.")
            self.secrets.add(os.environ[variable], placeholder[0])
            return os.environ[variable]
        if kind == "path":
            hint = did_you_mean(name, self.paths)
            raise ValueError(f'the environment "{self.env}" has no path "{name}".{hint}')
        if kind in ("paths", "catalogs"):
            raise ValueError(
                f'{placeholder[0]} is not a placeholder. Did you mean "{{{kind[:-1]}.{name}}}"?'
            )
        return placeholder[0]  # another kind, such as an export's `{column.NAME}`


def has_placeholder(text: str) -> bool:
    """Tell whether loading a contract would replace a part of this text, such as `{env}`."""
    return bool(_PLACEHOLDER.search(text))
