"""Models that give back what they get, and one whose class wraps an ONNX model."""

import textwrap

import numpy as np
import onnx
import onnx.parser

from tailwatch_server.tensors import DATATYPES

HEADER = '<ir_version: 8, opset_import: ["": 17]>'


def write_onnx(path, graph, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(f"{HEADER} graph {graph}"), path, **options)
    return path


def write_echo(folder):
    """For each datatype an input of that name, and an output `NAME_out`."""
    inputs, outputs = (
        ", ".join(f"{kind.onnx}[N, K] {name}{end}" for name, kind in DATATYPES.items())
        for end in ("", "_out")
    )
    nodes = "\n".join(f"{name}_out = Identity({name})" for name in DATATYPES)
    return write_onnx(folder / "echo.onnx", f"({inputs}) => ({outputs}) {{ {nodes} }}")


def write_class(folder, source):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(textwrap.dedent(source))
    return folder


def extremes(rows=2):
    """An array for each datatype, with the values that a careless conversion loses."""
    arrays = {}
    for name, kind in DATATYPES.items():
        if kind.scalar is int:
            row = [np.iinfo(kind.dtype).min, np.iinfo(kind.dtype).max, 1]
        elif kind.scalar is float:
            row = [np.finfo(kind.dtype).min, np.finfo(kind.dtype).tiny, 0.1]
        else:
            row = [True, False, True] if kind.scalar is bool else ["żółw", "", '"],[%b']
        arrays[name] = np.array([np.roll(np.array(row, kind.dtype), i) for i in range(rows)])
    return arrays
