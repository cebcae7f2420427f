"""The findings as JUnit XML, one test case for each check."""

from __future__ import annotations

from xml.etree import ElementTree

from trueup.errors import printable
from trueup.report.result import CheckResult, Status


def junit_xml(name: str, checks: dict[str, CheckResult], fail_on: str) -> str:
    """A check that trips ``fail_on`` is a failure; one that could not run is an error."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites, "testsuite", name=printable(f"trueup {name}"), tests=str(len(checks))
    )
    for check, result in checks.items():
        case = ElementTree.SubElement(suite, "testcase", classname="trueup", name=check)
        if result.trips(fail_on) or result.status in (Status.ERROR, Status.SKIPPED):
            tag = "failure" if result.trips(fail_on) else str(result.status)
            ElementTree.SubElement(case, tag, message=printable(result.summary))
        details = "\n".join([f"{result.status}: {result.summary}", *result.actions])
        ElementTree.SubElement(case, "system-out").text = printable(details)
    for attribute, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True).decode() + "\n"
