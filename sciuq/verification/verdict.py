"""Plain answers to three questions: is it calibrated, how far ahead has it skill, where does it fail?"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import xarray as xr

from sciuq.store import FLAG, LEAD
from sciuq.verification.bootstrap import FEWEST_BLOCKS
from sciuq.verification.checks import (
    TOLERANCE,
    Estimate,
    estimates_of,
    faults_among,
    parts_of_forecast,
    terms_of,
)
from sciuq.verification.climatology import CLIMATOLOGY
from sciuq.verification.leads import lead_labels
from sciuq.verification.regions import REGION
from sciuq.verification.stated import is_simultaneous
from sciuq.verification.tables import channels, has_ties

_MOST_NAMED = 6  # channels, in one sentence
_MOST_LISTED = 12  # faults
_KINDS = {"lead": "lead", "region": "region", "season": "season", "flag": "flag for unusual input"}
# What is wrong if a statistic is too low, and if it is too high.
_FAULTS = {
    "spread": ("the spread is too small", "the spread is too large"),
    "coverage": ("the bounds are too narrow", "the bounds are too wide"),
    "bias": ("the mean is too low", "the mean is too high"),
}
_IN_A_WORD = {
    "spread": ("too sure of itself", "too cautious"),
    "coverage": ("too sure of itself", "too cautious"),
    "bias": ("biased", "biased"),
}
_YES = "Yes: it errs about as much as it says it will."


class Answer(NamedTuple):
    question: str
    text: str
    items: Sequence[str] = ()


class _Channel(NamedTuple):
    title: str
    estimates: list[Estimate]
    faults: list[Estimate]
    held: str
    """What the bounds are to hold, for a sentence."""

    @property
    def wholes(self) -> list[Estimate]:
        return [x for x in self.estimates if x.part.kind == "whole"]

    @property
    def answer(self) -> str:
        """Whether it is calibrated. Channels that fare alike get the same words."""
        general = [x for x in self.faults if x.part.kind == "whole"]
        if general:
            words = (_IN_A_WORD[x.statistic][x.value > x.ideal] for x in general)
            return f"No: it is {_and(list(dict.fromkeys(words)))}."
        if self.faults:
            return "In part: it shows no fault on the whole, but fails in the places named below."
        if not self.wholes:
            return "It cannot be told, since the scores are NaN or there is no error to judge by."
        return _YES if all(x.is_right for x in self.wholes) else "The cases are too few to tell."


def verdict_of(
    ens: xr.Dataset,
    sums: Mapping[str, xr.Dataset],
    scores: xr.Dataset,
    compared: Mapping[str, xr.Dataset],
) -> list[Answer]:
    """From each variable's sums, of which any first region is the whole domain.

    Args:
        compared: The forecast's CRPS over each baseline's.
    """
    if FLAG in ens:  # It is read once for all the variables.
        ens = ens.assign({FLAG: ens[FLAG].compute()})
    terms = {name: terms_of(ens, name, cases) for name, cases in sums.items()}
    parts = {
        name: parts_of_forecast(ens, cases[REGION].values.tolist() if REGION in cases.dims else [])
        for name, cases in sums.items()
    }
    titled = list(channels(ens))
    estimates = [
        list(estimates_of(ens, name, terms[name].sel(at), parts[name])) for name, _, at in titled
    ]
    judged = [
        _Channel(title, own, faults, _what_is_held(ens, scores.sel(at), name))
        for (name, title, at), own, faults in zip(
            titled, estimates, faults_among(estimates), strict=True
        )
    ]
    skill: dict[str, list[str]] = defaultdict(list)
    failures = [sentence for channel in judged for sentence in _fault_sentences(channel)]
    for name, title, at in titled:
        skill[_skill(scores.sel(at), name)].append(title)
        for label, ratios in compared.items():
            failures += _losses(title, label, ratios[f"{name}_crps_ratio_lower"].sel(at))
    how_far = "How far ahead has it skill?" if LEAD in ens.dims else "Has it skill?"
    return [
        Answer("Is it calibrated?", _calibration(judged)),
        Answer(how_far, _by_channel(skill)),
        _where(judged, failures),
    ]


def verdict_as_text(answers: Sequence[Answer]) -> str:
    lines = []
    for answer in answers:
        lines += [f"{answer.question} {answer.text}", *(f"- {item}" for item in answer.items)]
    return "\n".join(lines)


def _calibration(judged: Sequence[_Channel]) -> str:
    titles = defaultdict(list)
    for channel in judged:
        titles[channel.answer].append(channel.title)
    wholes = [x for channel in judged for x in channel.wholes]
    figures = []
    if spreads := [x.value for x in wholes if x.statistic == "spread"]:
        figures.append(f"The spread is {_span(spreads, '.2f')} times the error, where 1 is right.")
    coverages = defaultdict(list)
    for channel in judged:
        for x in channel.wholes:
            if x.statistic == "coverage":
                coverages[x.ideal, channel.held].append(x.value)
    for (stated, held), values in coverages.items():
        figures.append(f"{_upper(_held(stated, held, _span(values, '.1%')))}.")
    if biases := [abs(x.value) for x in wholes if x.statistic == "bias"]:
        size = f"{'at most ' * (len(biases) > 1)}{max(biases):.0%}"
        figures.append(f"The bias is {'under 1%' if max(biases) <= 0.005 else size} of the error.")
    return " ".join([_by_channel(titles), *figures])


def _skill(scores: xr.Dataset, name: str) -> str:
    """Of one channel. Channels that fare alike get the same words."""
    if f"{name}_crps_skill" not in scores:
        return "That cannot be told without a climatology. Give observations of other cases as one."
    skill, lower = scores[f"{name}_crps_skill"], scores[f"{name}_crps_skill_lower"]
    if "comment" in skill.attrs:
        return "That cannot be told, since the climatology is not of the forecast's seasons."
    if LEAD not in skill.dims:
        if lower > 0:
            return f"Yes: its CRPS, a measure of error, is {skill.item():.0%} below climatology's."
        is_known = lower.notnull() or skill <= 0
        if not is_known:
            return "The cases are too few to tell."
        return f"No: it does not {'clearly ' * bool(skill > 0)}beat climatology."
    ahead = [x for x in np.argsort(skill[LEAD].values) if skill[LEAD].values.astype(bool)[x]]
    if not ahead:
        return "It has no lead but 0."
    labels = lead_labels(skill[LEAD][ahead])
    proven = int(np.cumprod(lower.values[ahead] > 0).sum())
    if proven == len(ahead) == 1:
        return f"It beats climatology at its one lead, {labels[0]}."
    if proven == len(ahead):
        return f"It beats climatology at every lead, up to {labels[-1]}."
    at_next, lower_at_next = skill.values[ahead[proven]], lower.values[ahead[proven]]
    if lower_at_next <= 0 or at_next <= 0:
        if not proven:
            return f"It does not clearly beat climatology even at the first lead, {labels[0]}."
        fails = "not clearly" if at_next > 0 else "not"
        return f"It beats climatology up to {labels[proven - 1]}, but {fails} at {labels[proven]}."
    why = "the cases are too few to tell" if np.isfinite(at_next) else "its skill is NaN"
    if not proven:
        return f"{_upper(why)}."
    return f"It beats climatology up to {labels[proven - 1]} at least. Beyond that, {why}."


def _where(judged: Sequence[_Channel], failures: list[str]) -> Answer:
    question = "Where does it fail?"
    if len(failures) > _MOST_LISTED:
        failures[_MOST_LISTED:] = [f"There are {len(failures) - _MOST_LISTED} more such faults."]
    if failures:
        return Answer(question, "These faults are too large to be chance:", failures)
    if not any(x.answer == _YES for x in judged):
        return Answer(question, "These cases show no fault for certain, and cannot rule one out.")
    tested = {
        x.part.kind for one in judged for x in one.estimates if x.ratio.blocks >= FEWEST_BLOCKS
    }
    kinds = ["variable", *(word for kind, word in _KINDS.items() if kind in tested)]
    return Answer(question, f"Nowhere that these cases can show. They were split by {_and(kinds)}.")


def _fault_sentences(channel: _Channel) -> list[str]:
    by_fault = defaultdict(list)
    for x in channel.faults:
        by_fault[_FAULTS[x.statistic][x.value > x.ideal]].append(x)
    sentences = []
    for fault, found in by_fault.items():
        alike = [x for x in channel.estimates if x.statistic == found[0].statistic]
        is_general = found[0].part.kind == "whole"
        places = []
        for kind, of_kind in groupby(found, lambda x: x.part.kind):
            failing, peers = list(of_kind), [x for x in alike if x.part.kind == kind]
            # A fault that is everywhere shows first where the cases are most telling.
            if kind == "whole" or not is_general or any(x.seems_right for x in peers):
                worst = max(failing, key=lambda x: abs(x.value - x.ideal))
                figure = _figure(worst, channel.held)
                figure = f"at worst {figure}" if len(failing) > 1 else figure
                places.append(f"{_place(failing, peers)} ({figure})")
        if is_general and len(places) > 1:
            places = [f"{places[0]}, above all {_and(places[1:])}"]
        sentences.append(f"For {channel.title}, {fault} {_and(places)}.")
    return sentences


def _place(failing: Sequence[Estimate], peers: Sequence[Estimate]) -> str:
    labels = [x.part.label for x in failing]
    match failing[0].part.kind:
        case "whole":
            return "on the whole"
        case "lead":
            return _at_leads(labels, [x.part.label for x in peers])
        case "season":
            return f"for starts in {_and(labels)}"
        case "flag":
            return f"in the cases that are {_and(labels)} as unusual"
        case "area":
            leads = f" {_at_leads(labels, [x.part.label for x in peers])}" if labels[0] else ""
            return f"in the mean over the domain{leads}"
    return _and(labels)


def _at_leads(chosen: Sequence[str], every: Sequence[str]) -> str:
    runs = [list(run) for is_in, run in groupby(every, lambda x: x in chosen) if is_in]
    spans = [run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    return f"at the lead{'s' * (len(chosen) > 1)} {_and(spans)}"


def _figure(estimate: Estimate, held: str) -> str:
    if estimate.statistic == "coverage":
        return _held(estimate.ideal, held, f"{estimate.value:.1%}")
    if estimate.statistic == "spread":
        return f"{estimate.value:.2f} times the error"
    return f"by {abs(estimate.value):.0%} of the error"


def _held(stated: float, held: str, share: str) -> str:
    return f"the {100 * stated:g}% bounds hold {held} {share} of the time"


def _what_is_held(ens: xr.Dataset, scores: xr.Dataset, name: str) -> str:
    if is_simultaneous(ens, name):
        return "the whole field"
    return "the truth, with ties split," if has_ties(scores, name) else "the truth"


def _losses(title: str, baseline: str, lower: xr.DataArray) -> list[str]:
    """A sentence, if the CRPS is surely well above a baseline's."""
    is_worse = lower > 1 + TOLERANCE
    if not is_worse.any():
        return []
    where = ""
    if LEAD in lower.dims:
        is_worse = is_worse.sortby(LEAD)
        leads = is_worse[LEAD]
        where = f" {_at_leads(lead_labels(leads[is_worse.values]), lead_labels(leads))}"
    rival = baseline if baseline in (CLIMATOLOGY, "persistence") else f"the baseline {baseline}"
    return [f"For {title}, it is worse than {rival}{where}."]


def _by_channel(titles: Mapping[str, list[str]]) -> str:
    """Each text after the channels that it is true of, unless it is true of all."""
    if len(titles) == 1:
        return next(iter(titles))
    sentences = []
    for text, names in titles.items():
        if len(names) > _MOST_NAMED:
            names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} others"]
        sentences.append(f"For {_and(names)}, {text[0].lower()}{text[1:]}")
    return " ".join(sentences)


def _span(values: Iterable[float], form: str) -> str:
    rising = sorted(values)
    return " to ".join(dict.fromkeys(format(x, form) for x in (rising[0], rising[-1])))


def _and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _upper(text: str) -> str:
    return text[0].upper() + text[1:]
