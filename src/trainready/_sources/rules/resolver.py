"""Takes the strongest proposal. Equals that disagree are a doubt, with a setting for each."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from trainready._errors import DataError
from trainready._findings import Choice, Finding, Stop, doubt, read_as
from trainready._sources.model import NoMatch
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._text.phrases import listed

T = TypeVar("T")

_MOST_CHOICES = 12


def _unless_equal(first: object, second: object) -> str | None:
    return None if first == second else ""


@dataclass(frozen=True)
class Question(Generic[T]):
    name: str
    """Its key in `read_as`."""
    subject: str
    """How a sentence on a proposal begins: `each image's label comes from`."""
    difference: Callable[[T, T], str | None] = _unless_equal
    """None where two values agree, or else a sentence on how they differ, which may be empty."""
    complete: Callable[[T, T], T | None] = lambda first, second: None
    """The first value with its gaps filled from the second, if that can add anything."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    origin: str
    name: str | None
    """What `read_as` calls it; None if the user has stated it."""
    files: frozenset[str]
    """Those of every proposal."""
    notes: list[Finding]


def resolve(question: Question[T], proposals: Iterable[Proposal[T]], stated: Mapping[Any, str]) -> Answer[T]:
    """`stated` is the `read_as` setting. Among equals, the first is used, so that a doubtful dataset can be audited."""
    given = list(proposals)
    wanted = stated.get(question.name)
    if wanted is not None and all(each.name != wanted for each in given):
        names = listed(dict.fromkeys(each.name for each in given), 30)
        raise NoMatch("read_as", f"there is no reading {wanted!r} of the {question.name}. There is {names}.")
    asked = (replace(each, strength=Strength.SET) if each.name == wanted else each for each in given)
    best, *rest = sorted(asked, key=lambda each: -each.strength)
    value, used, rivals, how = best.value, [best], list[Proposal[T]](), ""
    for other in rest:
        if other.strength == best.strength and (found := question.difference(value, other.value)) is not None:
            if all(question.difference(rival.value, other.value) is not None for rival in rivals):
                rivals.append(other)
                how = how or found
        elif other.strength >= Strength.CONVENTION and (fuller := question.complete(value, other.value)) is not None:
            value = fuller
            used.append(other)
    notes = [note for each in used for note in each.notes]
    is_stated = best.strength == Strength.SET
    if rivals and is_stated:
        keys = listed(dict.fromkeys("read_as" if e.name == wanted else e.setting or e.name for e in [best, *rivals]))
        raise DataError(f"{keys} say different things of the {question.name}. Set only one of them.")
    if rivals:
        notes.append(_doubt(question, [best, *rivals], how))
    elif not is_stated and (offers := [each for each in rest if each.strength == Strength.POSSIBLE]):
        notes.append(_offer(question, [best, *offers]))
    origin = ", or else ".join(list(dict.fromkeys(each.origin for each in used))[:3])
    files = frozenset(name for each in given for name in each.files)
    return Answer(value, origin, None if is_stated else best.name, files, notes)


def refusal(message: str, choices: Iterable[Choice]) -> Stop:
    """A doubt under which there is no dataset to audit."""
    return Stop([doubt(message, "Say which is right.", choices)])


def _choices(question: Question[T], proposals: list[Proposal[T]]) -> list[Choice]:
    """All set one key. A results folder remembers its settings, so only then does a later choice replace an earlier."""
    keys = {each.setting.partition("=")[0] for each in proposals}
    has_own_key = len(keys) == 1 and "" not in keys
    return [
        Choice(
            each.meaning or f"{question.subject} {each.origin}",
            (each.setting if has_own_key else read_as(question.name, each.name),),
        )
        for each in proposals[:_MOST_CHOICES]
    ]


def _sentences(proposals: list[Proposal[T]], *more: str) -> str:
    evidence = list(dict.fromkeys(each.evidence for each in proposals if each.evidence))
    return " ".join(filter(None, [*evidence[:3], *more]))


def _doubt(question: Question[T], equals: list[Proposal[T]], how: str) -> Finding:
    choices = _choices(question, equals)
    either = ", or ".join(choice.meaning for choice in choices[:3])
    message = f"The {question.name.replace('_', ' ')} can be read in {len(equals)} ways: {either}."
    files = list(dict.fromkeys(name for each in equals for name in each.files))
    return doubt(f"{message} {_sentences(equals, how)}".strip(), "Say which is right.", choices, files)


def _offer(question: Question[T], proposals: list[Proposal[T]]) -> Finding:
    choices = tuple(_choices(question, proposals))
    message = f"As the data is read, {choices[0].meaning}. {_sentences(proposals)}".strip()
    remedy = "Nothing, unless you mean another reading."
    return Finding("other_readings", "info", len(proposals) - 1, message, remedy, choices=choices)
