"""The API reference is whole, and the reference pages hold."""

import inspect
import math
import re
from importlib import import_module
from pkgutil import resolve_name

import pytest
import torch
from manual import ROOT, blocks
from scipy.special import expi

import sciuq

DOCS = ROOT / "docs"
PACKAGES = ["adapters", "examples", "exceptions", "nn", "noise", "plot"]


def public_names(module):
    values = {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


PUBLIC = public_names(sciuq)
for package in PACKAGES:
    PUBLIC |= public_names(import_module(f"sciuq.{package}"))


def directives():
    """Each object that the reference names, and whether its members are listed."""
    text = "".join(page.read_text("utf-8") for page in DOCS.glob("api/*.md"))
    for name, members in re.findall(r"^\.\. auto\w+:: ([\w.]+).*(\n +:members:)?", text, re.M):
        value = resolve_name(name)
        values = public_names(value).values() if inspect.ismodule(value) else [value]
        yield from ((x, bool(members)) for x in values)


def described():
    """By name: the public objects, and their listed methods and properties that are not PyTorch's."""
    found, with_members = dict(PUBLIC), [value for value, members in directives() if members]
    for name, value in PUBLIC.items():
        if inspect.isclass(value) and value in with_members:
            for member, own in vars(value).items():
                is_code = inspect.isfunction(own) or isinstance(own, property)
                if is_code and not member.startswith("_") and not hasattr(torch.nn.Module, member):
                    found[f"{name}.{member}"] = own
    return found


def test_the_reference_has_every_public_name_once_and_no_other():
    listed = [value for value, _ in directives()]
    assert [name for name, value in PUBLIC.items() if listed.count(value) != 1] == []
    assert [value for value in listed if value not in PUBLIC.values()] == []
    assert {x for x in sciuq.__all__ if inspect.ismodule(getattr(sciuq, x))} <= set(PACKAGES)


def test_every_public_name_has_a_docstring_of_its_own():
    def lacks_one(value):
        # A dataclass or a named tuple without one is given its signature.
        return not value.__doc__ or re.match(r"\w+\(.*\)$", value.__doc__)

    assert [name for name, value in described().items() if lacks_one(value)] == []


def test_docstrings_describe_only_arguments_that_exist():
    checked, unknown = 0, []
    for name, value in described().items():
        section = re.search(r"^Args:\n((?: .*\n?)+)", inspect.getdoc(value) or "", re.M)
        for argument in re.findall(r"^    \**(\w+):", section[1] if section else "", re.M):
            checked += 1
            if argument not in inspect.signature(value).parameters:
                unknown.append(f"{name}: {argument}")
    assert checked > 100
    assert unknown == []


def test_the_citation_has_this_version():
    assert f"\nversion: {sciuq.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_the_comparison_on_the_page_on_choosing_runs():
    names = {}
    exec("".join(blocks("docs/choosing.md", "python")), names)
    ratio = names["ratio"]
    assert (ratio.t2m_crps_ratio_lower < ratio.t2m_crps_ratio_upper).all()
    assert (abs(ratio.t2m_crps_ratio - 1) < 0.2).all()


def test_the_formulas_for_levy_attention_are_the_codes():
    generator = torch.Generator().manual_seed(0)
    q, k, v = torch.randn(3, 5, 4, dtype=torch.float64, generator=generator)
    out = sciuq.nn.levy_attention(q, k, v, tau=0.2)

    kappa = (math.sqrt(4) * torch.cosine_similarity(q[:, None], k, dim=-1)).exp()
    evidence, p = 0.2 * kappa.sum(1), kappa / kappa.sum(1, keepdim=True)
    disagreement = p @ v.square().sum(1) - (p @ v).square().sum(1)
    integral = torch.from_numpy(expi(evidence.numpy()))
    phi = (-evidence).exp() * (integral - evidence.log() - 0.5772156649)
    assert out.evidence == pytest.approx(evidence)
    assert out.sigma.square() == pytest.approx(disagreement * phi)
    assert out.doubt.square() == pytest.approx(disagreement * (phi + (-evidence).exp()))
