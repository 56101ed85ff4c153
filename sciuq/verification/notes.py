"""Sentences for the reader: where skill ends, and why a forecast lacks a score."""

import xarray as xr

from sciuq.data import space_of
from sciuq.store import LEAD
from sciuq.verification.align import field_of
from sciuq.verification.lattice import Lattice, why_no_grid
from sciuq.verification.leads import lead_labels
from sciuq.verification.regions import REGION
from sciuq.verification.skill import is_horizon_unknown
from sciuq.verification.spectra import FEWEST_POINTS, Lines

_NO_CLIMATOLOGY = (
    "There is no climatology to tell where skill ends, or for the anomaly correlation. Give "
    "observations of other times, at all the points, as the climatology."
)


def spectrum_dim(ens: xr.Dataset, name: str) -> str:
    """The axis that a variable's spectrum runs along. It is empty if there is none."""
    lattice = Lattice.of(field_of(ens, name))
    lines = Lines.of(lattice) if lattice else None
    return lines.axis.dim if lines else ""


def why_no_spectrum(ens: xr.Dataset, scores: xr.Dataset, name: str) -> str:
    """A sentence, or nothing if there is a spectrum. The scores were made with ``spectra``."""
    reason = why_no_grid(field_of(ens, name))
    if reason:
        return f"Spectra need a grid, as scores by scale do, but {reason}."
    if f"{name}_spectrum" not in scores:
        return (
            f"Spectra need a grid with {FEWEST_POINTS} or more evenly spaced points along longitude "
            "or, if it has none, along another axis."
        )
    spectrum = scores[f"{name}_spectrum"]
    is_masked = spectrum.sel(field="truth").isnull() & scores[f"{name}_rmse"].notnull()
    if is_masked.any():
        return (
            f"Spectra need whole lines along {spectrum.attrs['along']}, and are NaN where each has "
            "a masked point. The scores by scale allow for the mask."
        )
    return ""


def why_no_region(name: str, sums: xr.Dataset) -> str:
    """A sentence, if some regions have points, but never any truth."""
    if REGION not in sums.dims:
        return ""
    area = sums["area"].sum([dim for dim in sums["area"].dims if dim != REGION])
    empty = area[REGION].values[area.values == 0].tolist()
    if not empty:
        return ""
    return (
        f"The truth for {name!r} is all NaN in {len(empty)} of the regions, such as {empty[0]!r}, "
        "so their scores are NaN. Check the truth's mask, or leave them out."
    )


def why_no_horizon(scores: xr.Dataset, name: str) -> str:
    """A sentence, if scores against a climatology cannot tell where skill ends."""
    skill = scores[f"{name}_crps_skill"]
    if f"{name}_skill_horizon" not in scores:
        return str(skill.attrs.get("comment", ""))
    is_unknown = is_horizon_unknown(scores, name)
    if (is_unknown & skill.isnull()).any():
        return (
            f"The CRPS skill of {name!r} is NaN, so its horizon is not known. Check that the "
            "forecast and the climatology have values wherever the truth has."
        )
    if is_unknown.any():
        return (
            f"The cases are too few to tell where the skill of {name!r} ends. Verify starts that "
            "span twelve times the lead, or more."
        )
    return ""


def skill_note(scores: xr.Dataset, name: str) -> str:
    """Where one variable's skill ends, at one level, or why that is not known."""
    if f"{name}_crps_skill" not in scores:
        return "" if LEAD not in scores.dims else _NO_CLIMATOLOGY
    skill = scores[f"{name}_crps_skill"]
    reference = f"The climatology: {skill.attrs['reference']}."
    if f"{name}_skill_horizon" not in scores:
        return f"{why_no_horizon(scores, name)} {reference}".strip()
    horizon = scores[f"{name}_skill_horizon"]
    leads = scores[LEAD].sortby(LEAD)
    if horizon.notnull():
        return (
            f"Skill ends at {lead_labels(horizon)[0]}: the first lead at which the CRPS is not better "
            f"than climatology's by more than sampling noise. {reference}"
        )
    proven = int((scores[f"{name}_crps_skill_lower"].sortby(LEAD) > 0).cumprod().sum())
    last = lead_labels(leads)[proven - 1]
    if proven == leads.size:
        return f"Skill has not ended by {last}, the last lead. {reference}"
    known = [f"Skill lasts to {last} at least."] if proven else []
    lost = leads[skill.sortby(LEAD).values <= 0]
    if lost.size:
        known.append(f"At {lead_labels(lost)[0]} the CRPS is no better than climatology's.")
    return " ".join([*known, why_no_horizon(scores, name), reference])


def absence_notes(ens: xr.Dataset, scores: xr.Dataset, name: str) -> list[str]:
    """Of all the scores of a field's structure. One point has none, and needs no note."""
    field = field_of(ens, name)
    if all(field.sizes[dim] == 1 for dim in space_of(field)):
        return []
    was_asked = f"{name}_rmse_by_scale" in scores or why_no_grid(field)
    notes = [why_no_spectrum(ens, scores, name)] if was_asked else []
    if name not in ens:
        notes.append(
            "The variogram score and the spread by scale need members: a spread at each point does "
            "not tell how points vary together."
        )
    elif f"{name}_variogram" not in scores:
        notes.append("The variogram score needs the points' positions, the same in every case.")
    return [note for note in notes if note]
