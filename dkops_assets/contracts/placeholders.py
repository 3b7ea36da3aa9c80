"""Fills `{path.NAME}`, `{catalog.NAME}`, `{env}`, `{env_short}` and `${VARIABLE}`, and keeps secrets out of output."""

import os
import re
from dataclasses import dataclass, field

from dkops_assets.errors import did_you_mean

_PLACEHOLDER = re.compile(
    r"\$\{(?P<variable>\w+)\}|\{(?P<kind>[a-z]+)\.(?P<name>[\w-]+)\}|\{(?P<env>env|env_short)\}"
)
_SECRET_KEY = re.compile(r"secret|password|token|key|sas|jaas|credential", re.IGNORECASE)
_IN_URL = re.compile(r"(?i)(?<=[;?&])(token|sig|password)=[^;&\s'\"]+")
_SHORTEST_SECRET = 4  # hiding "1" or "dev" everywhere would garble messages and protect nothing


@dataclass
class Secrets:
    _labels: dict[str, str] = field(default_factory=dict, repr=False)

    def add(self, value: str, label: str = "***") -> None:
        if len(value) >= _SHORTEST_SECRET:
            self._labels.setdefault(value, label)

    def add_options(self, options: dict[str, str]) -> None:
        for key, value in options.items():
            if _SECRET_KEY.search(key) and value.lower() not in ("true", "false"):
                self.add(value)

    def redact(self, text: str) -> str:
        if self._labels:
            longest_first = sorted(self._labels, key=len, reverse=True)
            text = re.sub(
                "|".join(map(re.escape, longest_first)), lambda match: self._labels[match[0]], text
            )
        return _IN_URL.sub(r"\1=***", text) if "=" in text else text


@dataclass
class Placeholders:
    env: str
    env_short: str
    secrets: Secrets
    paths: dict[str, str] = field(default_factory=dict)
    catalogs: dict[str, str] = field(default_factory=dict)

    def fill(self, text: str, lenient: bool = False) -> str:
        """Raises ValueError for what has no value. `lenient` leaves it, and all variables, as written."""
        return (
            _PLACEHOLDER.sub(lambda match: self._value(match, lenient), text)
            if "{" in text
            else text
        )

    def catalog(self, name: str) -> str:
        return self.catalogs.get(name, name)

    def _value(self, match: re.Match[str], lenient: bool) -> str:
        kind, name, variable = match["kind"], match["name"], match["variable"]
        if match["env"]:
            return self.env if match["env"] == "env" else self.env_short
        if kind == "catalog":
            return self.catalog(name)
        if kind == "path" and name in self.paths:
            return self.paths[name]
        if lenient:
            return match[0]
        if variable:
            if variable not in os.environ:
                raise ValueError(f"the environment variable {variable} is not set. Export it.")
            self.secrets.add(os.environ[variable], match[0])
            return os.environ[variable]
        if kind == "path":
            raise ValueError(
                f'the environment "{self.env}" has no path "{name}".{did_you_mean(name, self.paths)}'
            )
        if kind in ("paths", "catalogs"):
            raise ValueError(
                f'{match[0]} is not a placeholder. Did you mean "{{{kind[:-1]}.{name}}}"?'
            )
        return match[0]
