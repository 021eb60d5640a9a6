"""Whether one model can take the requests that are meant for another."""

from collections.abc import Collection

from tailwatch_server.protocol import ANY, Signature, TensorSpec


def mismatch(first: Signature, other: Signature, optional: Collection[str] = ()) -> str | None:
    """Why `other` cannot stand in for `first`. It may do without the `optional` inputs."""
    theirs = {spec.name: spec for spec in other.inputs}
    ours = [spec for spec in first.inputs if spec.name in theirs or spec.name not in optional]
    if {spec.name for spec in ours} != theirs.keys():
        return f"it takes {list(theirs)}, not {[spec.name for spec in ours]}"
    for spec in ours:
        if not _takes(found := theirs[spec.name], spec):
            return (
                f"its input {spec.name!r} is {found.datatype} {found.shape}, "
                f"not {spec.datatype} {spec.shape}"
            )
    lacking = {spec.name for spec in first.outputs} - {spec.name for spec in other.outputs}
    return f"it has no output {min(lacking)!r}" if lacking else None


def _takes(other: TensorSpec, first: TensorSpec) -> bool:
    return (
        other.datatype == first.datatype
        and len(other.shape) == len(first.shape)
        and all(size in (ANY, want) for size, want in zip(other.shape, first.shape, strict=True))
    )
