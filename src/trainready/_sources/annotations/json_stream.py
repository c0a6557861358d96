"""Reads a JSON object's lists item by item, so that a file of any size is never held whole."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from trainready._text.phrases import MIB, byte_size

_READ_CHARACTERS = MIB
_MOST_CHARACTERS = 128 * MIB
"""Of one item."""
_LONGEST_TOKEN = 16
_SPACE = re.compile(r"[ \t\r\n]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
_decode = json.JSONDecoder().raw_decode


def lists_in(file: IO[bytes], bare: str | None = None) -> Iterator[tuple[str, Iterator[Any]]]:
    """The key and the items of each list in the top object. Raises ValueError, with the line, for what is no JSON.

    With `bare`, the file may be one list, which is given under that key.
    """
    text = _Text(file)
    if bare and text.peek() == "[":
        yield bare, text.items()
    else:
        yield from _lists_in_object(text)
    if text.peek():
        raise text.error("Extra data", text.position)


def _lists_in_object(text: "_Text") -> Iterator[tuple[str, Iterator[Any]]]:
    text.take("{")
    while text.peek() != "}":
        key = text.value()
        text.take(":")
        if text.peek() == "[":
            items = text.items()
            yield key, items
            for _ in items:
                pass
        else:
            text.value()
        if text.peek() != "}":
            text.take(",")
    text.take("}")


class _Text:
    """A window that moves through the file."""

    def __init__(self, file: IO[bytes]) -> None:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        self._file = io.TextIOWrapper(file, encoding, newline="")
        self._window, self.position = "", 0
        self._line, self._column = 1, 1

    def peek(self) -> str:
        """The next character that is no space; nothing at the file's end."""
        while True:
            self.position = _SPACE.match(self._window, self.position).end()  # type: ignore[union-attr]
            if self.position < len(self._window) or not self._read_on():
                return self._window[self.position : self.position + 1]

    def take(self, character: str) -> None:
        if self.peek() != character:
            raise self.error(f"Expecting {character!r}", self.position)
        self.position += 1

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._window, self.position)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos + _LONGEST_TOKEN > len(self._window) or error.msg.startswith("Unterminated")
                if not (may_be_cut and self._read_on()):
                    raise self.error(error.msg, error.pos) from None
            else:
                # A number that the window cuts is a number too.
                if end + _LONGEST_TOKEN <= len(self._window) or not self._read_on():
                    self.position = end
                    return value

    def items(self) -> Iterator[Any]:
        self.take("[")
        if self.peek() != "]":
            yield self.value()
            while True:
                if comma := _COMMA.match(self._window, self.position):
                    self.position = comma.end()
                elif self.peek() == "]":
                    break
                else:
                    self.take(",")
                yield self.value()
        self.take("]")

    def error(self, message: str, position: int) -> ValueError:
        line, column = self._place(position)
        return ValueError(f"{message}: line {line} column {column}")

    def _place(self, position: int) -> tuple[int, int]:
        lines = self._window.count("\n", 0, position)
        return self._line + lines, position - self._window.rfind(
            "\n", 0, position
        ) if lines else self._column + position

    def _read_on(self) -> bool:
        if (held := len(self._window) - self.position) > _MOST_CHARACTERS:
            raise self.error(f"One entry has more than {byte_size(_MOST_CHARACTERS)}", self.position)
        try:
            more = self._file.read(max(_READ_CHARACTERS, held))
        except UnicodeDecodeError as error:
            line = self._place(len(self._window))[0] + error.object.count(b"\n", 0, error.start)
            raise ValueError(f"there is text that is not {error.encoding.upper()}, from line {line} on") from None
        if more:
            self._line, self._column = self._place(self.position)
            self._window, self.position = self._window[self.position :] + more, 0
        return bool(more)
