"""A model's outputs, encoded as each request asked."""

from collections.abc import Sequence

import orjson

from tailwatch_server.grpc_messages import InferResponse
from tailwatch_server.protocol import Form, Marks, Reply, Shape, Signature, TensorSpec, error_reply
from tailwatch_server.tensors import Array, to_json, to_raw


class Encoder:
    def __init__(self, name: str, signature: Signature) -> None:
        self._name, self._signature = name, signature
        opening = orjson.dumps({"model_name": name, "model_version": signature.version})
        self._opening = opening[:-1] + b',"outputs":['
        self._labels = [
            orjson.dumps({"name": spec.name, "datatype": spec.datatype})[:-1]
            for spec in signature.outputs
        ]

    def one(self, form: Form, outputs: list[Array]) -> Reply:
        if form.grpc:
            specs = self._signature.outputs
            tensors = [(specs[i], outputs[i].shape, to_raw(outputs[i])) for i, _ in form.outputs]
            return grpc_reply(self._name, self._signature.version, tensors)
        entries, tail = [], []
        for index, raw in form.outputs:
            entry = self._entry(index, outputs[index].shape)
            if raw:
                tail.append(to_raw(outputs[index]))
                entries.append(b'%b"parameters":{"binary_data_size":%d}}' % (entry, len(tail[-1])))
                continue
            try:
                entries.append(b'%b"data":%b}' % (entry, to_json(outputs[index])))
            except UnicodeDecodeError:
                name = self._signature.outputs[index].name
                return error_reply(400, f"Output {name!r} is not text. Ask for it as binary_data.")
        head = b"%b%b]}" % (self._opening, b",".join(entries))
        return Reply(200, b"".join([head, *tail]), len(head) if tail else 0)

    def many(self, form: Form, outputs: list[Array], count: int) -> list[Reply]:
        """Share the rows equally among `count` requests of one form."""
        if form.grpc or any(raw or outputs[i].dtype.hasobject for i, raw in form.outputs):
            rows = form.shapes[0][0]
            return [
                self.one(form, [output[start : start + rows] for output in outputs])
                for start in range(0, rows * count, rows)
            ]
        # Numbers hold no brackets, so each output is written once and cut at its rows' ends.
        entries, columns = [], []
        for index, _ in form.outputs:
            array = outputs[index]
            entry = self._entry(index, (len(array) // count, *array.shape[1:]))
            entries.append(entry.replace(b"%", b"%%") + b'"data":[%b]}')
            table = array.ravel().reshape(count, array.size // count)
            text = orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY)
            columns.append(text[2:-2].split(b"],[") if array.size else [b""] * count)
        template = self._opening.replace(b"%", b"%%") + b",".join(entries) + b"]}"
        return [Reply(200, template % row) for row in zip(*columns, strict=True)]

    def _entry(self, index: int, shape: Shape) -> bytes:
        return b'%b,"shape":%b,' % (self._labels[index], orjson.dumps(shape))


def grpc_reply(
    model: str, version: str, tensors: Sequence[tuple[TensorSpec, Shape, bytes]]
) -> Reply:
    message = InferResponse(model_name=model, model_version=version)
    for spec, shape, raw in tensors:
        message.outputs.add(name=spec.name, datatype=spec.datatype, shape=shape)
        message.raw_output_contents.append(raw)
    return Reply(200, message.SerializeToString())


def grpc_extras(id: str, marks: Marks) -> bytes:
    """Fields to append to a reply: messages that follow each other are read as one."""
    message = InferResponse(id=id)
    for key, value in marks.items():
        held = {"bool_param": value} if isinstance(value, bool) else {"string_param": str(value)}
        message.parameters.add(key=key, value=held)
    return bytes(message.SerializeToString())
