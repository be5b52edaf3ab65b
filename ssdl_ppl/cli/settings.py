"""`--set NAME=VALUE` as estimator arguments."""

import ast
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from ssdl_ppl.errors import InputError

if TYPE_CHECKING:
    from ssdl_ppl.likelihoods import Likelihood

type Arguments = dict[str, Any]
"""Keyword arguments as the user wrote them. The function that takes them checks them."""

MODEL_SETTINGS = ("hidden", "n_active", "likelihood_power", "activation", "slab", "likelihood")


def parse_settings(pairs: Sequence[str], names: Collection[str]) -> Arguments:
    settings: Arguments = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or name not in names:
            raise InputError(
                f"--set takes NAME=VALUE with one of {', '.join(names)}, not {pair!r}."
            )
        value = _value(text)
        settings[name] = (value,) if name == "hidden" and isinstance(value, int) else value
    return settings


def parse_likelihood(text: str, n_classes: int = 2) -> "Likelihood":
    """A name, in any case and with any hyphens, or a call such as `StudentT(df=4)`."""
    from ssdl_ppl import likelihoods

    names = [
        name
        for name in dir(likelihoods)
        if name[0].isupper() and name not in ("Likelihood", "Gibbs")
    ]
    name, bracket, arguments = text.partition("(")
    matches = [own for own in names if own.lower() == re.sub("[-_ ]", "", name.lower())]
    if matches and not bracket:
        has_classes = "n_classes" in getattr(likelihoods, matches[0]).__dataclass_fields__
        arguments = f"{n_classes})" if has_classes else ")"
    value = _value(f"{matches[0]}({arguments}") if matches else None
    if not isinstance(value, likelihoods.Likelihood):
        raise InputError(f"--likelihood takes one of {', '.join(names)}, not {text!r}.")
    return value


def _value(text: str) -> object:
    """A Python literal, a slab or likelihood such as `Normal(sd=0.5)`, or else plain text."""
    from ssdl_ppl.models.records import setting_class

    try:
        node = ast.parse(text, mode="eval").body
        if not (isinstance(node, ast.Call) and (cls := setting_class(ast.unparse(node.func)))):
            return ast.literal_eval(node)
        args = [ast.literal_eval(arg) for arg in node.args]
        kwargs = {str(item.arg): ast.literal_eval(item.value) for item in node.keywords}
    except (SyntaxError, ValueError):
        return text
    try:
        return cls(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"Cannot build {text}: {error}.") from None
