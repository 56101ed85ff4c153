"""The names that files, digests and random streams use in place of a class's own."""


def tag_of(item: object) -> str:
    """The ``frozen_tag`` that its class declares, or else the class's name.

    A tag is not inherited: a subclass is another thing, with draws and files of its own.
    """
    kind = type(item)
    return str(vars(kind).get("frozen_tag", kind.__name__))
