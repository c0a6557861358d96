"""Shows users' names as they were typed, among our own words and numbers. common.js does the same in the browser."""

import re
from collections.abc import Iterable
from typing import Literal

from markupsafe import Markup, escape

from trainready._report.wording import CODE_SPAN, clipped

Piece = tuple[Literal["text", "code", "name"], str]

_RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
_RUN = f"[{_RIGHT_TO_LEFT}](?:[{_RIGHT_TO_LEFT} _\u200c-]*[{_RIGHT_TO_LEFT}])?"
_HIDDEN_SPACES = re.compile(r"(^\s+|\s+$|\s{2,})")
_LONGEST = 1500


class Names:
    """Knows a dataset's names, so that a backtick or a space in one is not taken for the sentence's own."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        is_odd = re.compile(f"`|{_RUN}|{_HIDDEN_SPACES.pattern}").search
        odd = sorted(
            {name for name in names if name.strip() and is_odd(name) and not re.fullmatch(_RUN, name)}, key=len
        )
        known = "|".join(map(re.escape, reversed(odd))) or "(?!)"
        self._pattern = re.compile(rf"(?<!\w)(?:{known})(?!\w)|{CODE_SPAN.pattern}|{_RUN}| {{2,}}")

    def pieces(self, text: str) -> list[Piece]:
        text, start = clipped(text, _LONGEST), 0
        pieces: list[Piece] = []
        for found in self._pattern.finditer(text):
            pieces += [("text", text[start : found.start()]), ("code", found[1]) if found[1] else ("name", found[0])]
            start = found.end()
        return [piece for piece in (*pieces, ("text", text[start:])) if piece[1]]

    def prose(self, text: str) -> Markup:
        forms = {"text": escape, "name": typed, "code": lambda code: Markup("<code>{}</code>").format(typed(code))}
        return Markup().join(forms[kind](piece) for kind, piece in self.pieces(text))


def typed(text: str) -> Markup:
    """Its direction can't reorder its neighbours, and spaces that would not show are marked."""
    # Beside Latin letters, as in a path or one of our phrases, each run reads by itself.
    is_mixed = bool(re.search("[A-Za-z]", text))

    def with_runs(piece: str) -> Markup:
        runs = re.split(f"({_RUN})", piece) if is_mixed else [piece]
        return Markup().join(Markup("<bdi>{}</bdi>").format(run) if at % 2 else run for at, run in enumerate(runs))

    pieces = _HIDDEN_SPACES.split(text)
    if len(pieces) == 1 and not re.search(_RUN, text):
        return escape(text)
    space = Markup('<span class="space">{}</span>')
    shown = Markup().join(space.format(piece) if at % 2 else with_runs(piece) for at, piece in enumerate(pieces))
    return Markup("<bdi>{}</bdi>").format(shown)
