"""A suite's results as JUnit XML, which CI services display."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from xml.etree import ElementTree

from roc_testing.suite import Case, Result, Status

_NOT_IN_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TAGS = {Status.FAILED: "failure", Status.ERROR: "error", Status.SKIPPED: "skipped"}


def junit_xml(results: Mapping[Case, Result]) -> bytes:
    """Return a report with a test case for each launch file on each architecture."""
    counts = Counter(result.status for result in results.values())
    totals = {
        "tests": str(len(results)),
        "failures": str(counts[Status.FAILED]),
        "errors": str(counts[Status.ERROR]),
        "skipped": str(counts[Status.SKIPPED]),
        "time": f"{sum(result.seconds for result in results.values()):.3f}",
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {"name": "roc", **totals})
    for case, result in results.items():
        path = _legal(str(case.path))
        attributes = {"classname": path, "name": case.arch or "load", "file": path, "time": f"{result.seconds:.3f}"}
        element = ElementTree.SubElement(suite, "testcase", attributes)
        if result.status in _TAGS:
            message = _legal(result.message)
            ElementTree.SubElement(element, _TAGS[result.status], message=message.partition("\n")[0]).text = message
        if result.output:
            ElementTree.SubElement(element, "system-out").text = _legal(result.output)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _legal(text: str) -> str:
    return _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)
