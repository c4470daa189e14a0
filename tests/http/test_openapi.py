import subprocess
import sys
from pathlib import Path

# Many requests that fit the schema are rightly refused, such as an id that is no UUID. A null stands for an
# absent key, and a deleted record keeps its history. So the checks on what is accepted are left out.
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "allow_header_conformance",
    "ignored_auth",
]


def test_schemathesis_finds_no_fault(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/v1/openapi.json"]
    command += ["--header", f"Authorization: Bearer {server.run('token')}", "--checks", ",".join(CHECKS)]
    command += ["--phases", "examples,coverage,fuzzing", "--max-examples", "15", "--seed", "1"]
    command += ["--suppress-health-check", "all", "--warnings", "off"]
    subprocess.run(command, cwd=tmp_path, check=True)
