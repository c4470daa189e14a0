"""Writes the Python stubs from proto/. Run it through sdk/generate, which pins the generators."""

import subprocess
import sys
import textwrap
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

PROTO = Path(__file__).resolve().parents[2] / "proto"
SOURCES = Path(__file__).resolve().parent / "src"
HEADER = "# Generated from proto/ by sdk/generate. Do not edit.\n"


def compile_protos(descriptors: Path) -> list[FileDescriptorProto]:
    for stale in SOURCES.glob("telha/v1/*.py*"):
        stale.unlink()
    plugins = Path(sys.executable).parent
    command = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTO}", "--include_source_info"]
    command += [f"--plugin={plugins / f'protoc-gen-{name}'}" for name in ("mypy", "mypy_grpc")]
    command += [f"--{name}_out={SOURCES}" for name in ("python", "grpc_python")]
    command += [f"--{name}_out=quiet:{SOURCES}" for name in ("mypy", "mypy_grpc")]
    command += [f"--descriptor_set_out={descriptors}", *map(str, sorted(PROTO.rglob("*.proto")))]
    subprocess.run(command, check=True)
    return list(FileDescriptorSet.FromString(descriptors.read_bytes()).file)


def reasons(files: list[FileDescriptorProto]) -> str:
    """The contract's `ErrorReason`, as the strings that travel in a trailer."""
    text = f"{HEADER}\nfrom enum import StrEnum\n\n\nclass Reason(StrEnum):\n"
    text += '    """Why a call failed. Compare it with `TelhaError.reason`."""\n\n'
    for file in files:
        comments = {tuple(place.path): place.leading_comments for place in file.source_code_info.location}
        for enum_index, enum in enumerate(file.enum_type):
            for index, value in enumerate(enum.value):
                if enum.name == "ErrorReason" and value.number:
                    name = value.name.removeprefix("ERROR_REASON_")
                    path = (file.ENUM_TYPE_FIELD_NUMBER, enum_index, enum.VALUE_FIELD_NUMBER, index)
                    comment = textwrap.fill(" ".join(comments[path].split()), 98)
                    text += textwrap.indent(f'{name} = "{name.lower()}"\n"""{comment}"""\n', "    ")
    return text


def main() -> None:
    with TemporaryDirectory() as scratch:
        files = compile_protos(Path(scratch) / "descriptors")
    package = SOURCES / "telha/v1"
    imports = ""
    for file in files:
        stem = Path(file.name).stem
        imports += f"from telha.v1.{stem}_pb2 import *  # noqa: F403\n"
        if not file.service:
            for empty in package.glob(f"{stem}_pb2_grpc.py*"):
                empty.unlink()
    summary = '"""The messages and enums of the contract."""'
    (package / "__init__.py").write_text(f"{HEADER}{summary}\n\n{imports}")
    (package / "reasons.py").write_text(reasons(files))


if __name__ == "__main__":
    main()
