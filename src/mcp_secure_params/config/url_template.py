"""A server whose URL or headers have secure values in them, so that each tenant reaches it in its own way."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from mcp_secure_params.core.credentials import names_credential
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import quote
from mcp_secure_params.policy.templates import Template, Values, names_in
from mcp_secure_params.transport.targets import Url


@dataclass(frozen=True, repr=False)
class FilledUrl(Url):
    """One tenant's URL and headers. Messages name it by its template, and so hold no value."""

    shown: str = ""

    def __repr__(self) -> str:
        return self.shown

    def __hash__(self) -> int:
        return hash((self.url, *self.headers.values()))


@dataclass(frozen=True, repr=False)
class UrlTemplate:
    """A Streamable HTTP server, whose URL and headers are filled for each request."""

    url: Template
    headers: Mapping[str, Template]

    @cached_property
    def names(self) -> frozenset[str]:
        """The values that it uses."""
        return names_in([self.url, *self.headers.values()])

    @cached_property
    def unfilled(self) -> Url:
        """The URL with each value's name in its place, and the headers that have no value."""
        url = "".join(part if isinstance(part, str) else f"{{{part.name}}}" for part in self.url.parts)
        return Url(url, {name: each.text({}).strip() for name, each in self.headers.items() if not each.names})

    @property
    def credentials(self) -> frozenset[str]:
        """The values in headers that carry a credential."""
        return names_in(template for name, template in self.headers.items() if names_credential(name))

    def filled(self, values: Values) -> FilledUrl:
        """Raises a refusal if a value is missing, or would be more than text in its place."""
        headers = {name: template.line(values).strip() for name, template in self.headers.items()}
        filled = FilledUrl(self.url.url(values), headers, self._shown)
        if self.url.whole and not is_server_url(filled.url):
            raise Refusal(Reason.INVALID_VALUE, f"The secure value {quote(self.url.whole)} must be an HTTP URL")
        return filled

    def __repr__(self) -> str:
        return self._shown

    @cached_property
    def _shown(self) -> str:
        return self.unfilled.url if self.url.whole else repr(self.unfilled)


def is_server_url(text: str) -> bool:
    try:
        Url(text).checked()
    except ValueError:
        return False
    return text.isprintable() and " " not in text
