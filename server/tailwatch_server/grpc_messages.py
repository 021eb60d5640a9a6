"""The gRPC messages of the Open Inference Protocol, built without generated code.

Only field numbers travel. The messages are in a descriptor pool and a package of their own, so
they cannot clash with those of a client library in the same process.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PACKAGE = "tailwatch.inference"

# Each field is "[repeated|oneof] type name number". A map is on the wire a repeated entry.
MESSAGES = {
    "Empty": "",
    "Flag": "bool value 1",  # The answer of ServerLive, ServerReady and ModelReady.
    "ModelRequest": "string name 1; string version 2",
    "ServerMetadata": "string name 1; string version 2; repeated string extensions 3",
    "TensorMetadata": "string name 1; string datatype 2; repeated int64 shape 3",
    "ModelMetadata": """string name 1; repeated string versions 2; string platform 3;
        repeated TensorMetadata inputs 4; repeated TensorMetadata outputs 5""",
    "Value": """oneof bool bool_param 1; oneof int64 int64_param 2; oneof string string_param 3;
        oneof double double_param 4; oneof uint64 uint64_param 5""",
    "Parameter": "string key 1; Value value 2",
    "Contents": """repeated bool bool_contents 1; repeated int32 int_contents 2;
        repeated int64 int64_contents 3; repeated uint32 uint_contents 4;
        repeated uint64 uint64_contents 5; repeated float fp32_contents 6;
        repeated double fp64_contents 7; repeated bytes bytes_contents 8""",
    "Tensor": """string name 1; string datatype 2; repeated int64 shape 3;
        repeated Parameter parameters 4; Contents contents 5""",
    "RequestedOutput": "string name 1; repeated Parameter parameters 2",
    "InferRequest": """string model_name 1; string model_version 2; string id 3;
        repeated Parameter parameters 4; repeated Tensor inputs 5;
        repeated RequestedOutput outputs 6; repeated bytes raw_input_contents 7""",
    "InferResponse": """string model_name 1; string model_version 2; string id 3;
        repeated Parameter parameters 4; repeated Tensor outputs 5;
        repeated bytes raw_output_contents 6""",
}


def _build() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="inference", package=PACKAGE, syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        if "oneof" in fields:
            message.oneof_decl.add(name="choice")
        for *label, kind, field_name, number in map(str.split, filter(None, fields.split(";"))):
            field = message.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if label == ["repeated"] else kinds.LABEL_OPTIONAL
            if label == ["oneof"]:
                field.oneof_index = 0
            if kind in MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{PACKAGE}.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


_classes = _build()
Empty = _classes[f"{PACKAGE}.Empty"]
Flag = _classes[f"{PACKAGE}.Flag"]
ModelRequest = _classes[f"{PACKAGE}.ModelRequest"]
ServerMetadata = _classes[f"{PACKAGE}.ServerMetadata"]
ModelMetadata = _classes[f"{PACKAGE}.ModelMetadata"]
InferRequest = _classes[f"{PACKAGE}.InferRequest"]
InferResponse = _classes[f"{PACKAGE}.InferResponse"]
