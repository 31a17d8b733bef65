"""`audit`: find the records of an audit trail by a value, of which they hold only a fingerprint."""

import gzip
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mcp_secure_params.cli.arguments import UsageError, repeated
from mcp_secure_params.cli.terminal import say
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.sealing import KEY_VARIABLE, Sealer

_BYTE_ORDER_MARK = "\ufeff".encode()


def audit(file: list[Path], /, *, value: Annotated[tuple[str, ...], repeated("NAME=VALUE")]) -> int:
    """Print the records of an audit trail that have a secure value, such as one tenant's.

    MCP_SECURE_PARAMS_KEY must be the key that the proxy had. Exits 1 if no record matches.

    Parameters
    ----------
    file
        The audit trail, in one or more files. One that ends in .gz is unpacked.
    value
        A value that the records must have. If there are several, they must have all.
    """
    sealer = _sealer()
    wanted = [(name, [sealer.fingerprint(each) for each in _meanings(text)]) for name, text in _pairs(value)]
    found, names = False, set[str]()
    for record in (record for path in file for record in _records(path)):
        names.update(record["secure"])
        if all(record["secure"].get(name) in fingerprints for name, fingerprints in wanted):
            found = True
            try:
                print(json.dumps(record, separators=(",", ":")), flush=True)  # in ASCII, which cannot drive a terminal
            except BrokenPipeError:
                break
    if found:
        return 0
    if unknown := [name for name, _ in wanted if name not in names]:
        say(f"no record has a value named {quote(unknown[0])}; they have: {', '.join(sorted(names)) or 'none'}")
    else:
        say(f"no record matches; if some should, check that {KEY_VARIABLE} is the key that the proxy had")
    return 1


def _sealer() -> Sealer:
    if not (key := os.environ.get(KEY_VARIABLE)):
        raise UsageError(
            f"{KEY_VARIABLE} is not set; set it to the key that the proxy had. "
            "A trail that was written without a key cannot be searched by value"
        )
    try:
        return Sealer(key)
    except ValueError:
        raise UsageError(f"{KEY_VARIABLE} is too short to be the key that the proxy had") from None


def _pairs(options: Sequence[str]) -> Iterator[tuple[str, str]]:
    for option in options:
        name, equals, text = option.partition("=")
        if not (name and equals):
            raise UsageError("write a value as --value NAME=VALUE")
        yield name, text


def _meanings(text: str) -> list[Any]:
    """Each value that `text` may stand for. A fingerprint is of a typed value, and the trail does not have the type."""
    meanings: list[Any] = [text]
    spelling = text.lower() if text.lower() in ("true", "false") else text
    with suppress(ValueError, ArithmeticError, RecursionError):
        meanings += [json.loads(spelling, parse_float=Decimal), value := json.loads(spelling)]
        if type(value) in (int, float):  # 7 and 7.0 are one number, with two fingerprints
            meanings += [same for same in (int(value), float(value)) if same == value]
    return meanings


def _records(path: Path) -> Iterator[Json]:
    read = skipped = 0
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
            for line in filter(bytes.strip, lines):
                if record := _record(line):
                    read += 1
                    yield record
                else:
                    skipped += 1
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if skipped and not read:
        raise UsageError(f"{path} is not an audit trail: none of its lines is a record in JSON and UTF-8")
    if skipped:
        say(f"{path}: lines that are no record, and were skipped: {skipped}")


def _record(line: bytes) -> Json | None:
    try:
        record = msgspec.json.decode(line.removeprefix(_BYTE_ORDER_MARK), type=Json)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record.get("secure"), dict) else None
