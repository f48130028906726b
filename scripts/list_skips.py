"""Prints the name of each test that a JUnit report, from CTest or pytest, shows as not run."""

import argparse
from pathlib import Path
from xml.etree import ElementTree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    for case in ElementTree.parse(parser.parse_args().report).iter("testcase"):
        if case.find("skipped") is not None or case.get("status") == "disabled":
            print(case.get("name"))


if __name__ == "__main__":
    main()
