"""Lints template.yaml as SAM expands it, which shows faults that the short form hides."""

import json
import subprocess
import sys
import tempfile
from typing import Any

import boto3
from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse

from harness.processes import ROOT, TOOLS, local_env


def expanded() -> dict[str, Any]:
    template = yaml_parse((ROOT / "template.yaml").read_text())  # type: ignore[no-untyped-call]
    template["Globals"]["Function"]["CodeUri"] = "s3://bucket/code.zip"
    session = boto3.Session("test", "test", region_name="us-east-1")
    return Translator(None, Parser(), boto_session=session).translate(template, {})


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(expanded(), file, indent=1)
        file.flush()
        sys.exit(subprocess.run([TOOLS / "sam/bin/cfn-lint", file.name], env=local_env()).returncode)
