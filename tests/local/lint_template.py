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
    template = yaml_parse((ROOT / "template.yaml").read_text())
    template["Globals"]["Function"]["CodeUri"] = "s3://bucket/code.zip"
    session = boto3.Session("test", "test", region_name="us-east-1")
    return dict(Translator(None, Parser(), boto_session=session).translate(template, {}))


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(expanded(), file, indent=1)
        file.flush()
        # W1028 is a branch that cannot be reached: Globals asks "is there a slow queue?" of the slow function too.
        lint = [str(TOOLS / "sam/bin/cfn-lint"), file.name, "--ignore-checks", "W1028"]
        sys.exit(subprocess.run(lint, env=local_env()).returncode)
