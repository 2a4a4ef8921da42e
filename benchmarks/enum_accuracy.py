"""Measures how often narrowing keeps the enum value that a request needs.

    python -m benchmarks.enum_accuracy DATA [--misses]

DATA contains tools/enums.jsonl.gz. The requests for the large enums, enum_requests.jsonl, are model-written and
model-labelled; the values' labels come from the Unicode CLDR, through Babel.
"""

import argparse
import json
import zlib
import zoneinfo
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import mean

from babel import Locale, dates, numbers
from babel.core import get_global

from benchmarks.speed.timing import read_lines
from rag_tools import ToolSelector
from rag_tools.embeddings.embedder import embed
from rag_tools.selection.enums.narrowing import EXAMPLE_VALUE_COUNT
from rag_tools.selection.enums.schema_enums import find_enums

ENGLISH = Locale("en")


@dataclass(frozen=True)
class Case:
    group: str
    query: str
    definition: str
    parameter: str
    accepted: list


def iter_small_enum_cases(data_directory: Path) -> Iterator[Case]:
    """A third of the tools, chosen by a hash of the name, was held out of tuning."""
    for row in read_lines(data_directory / "tools" / "enums.jsonl.gz"):
        function = row["tool"]["function"]
        sizes = {enum.path: len(enum.values) for enum in find_enums(function["parameters"])}
        split = "held out" if zlib.crc32(function["name"].encode()) % 3 == 0 else "tuning"
        for parameter, accepted in row["accepted"].items():
            if sizes[parameter] >= 4:
                yield Case(f"BFCL, {split}", row["query"], json.dumps(function), parameter, accepted)


def build_labels_by_enum() -> dict[str, dict[str, str]]:
    countries = {code: name for code, name in ENGLISH.territories.items() if code.isalpha()}
    currencies = sorted({code for country in countries for code in numbers.get_territory_currencies(country)})
    aliases, territories = get_global("zone_aliases"), get_global("zone_territories")
    zones = {}
    for zone in sorted(zoneinfo.available_timezones()):
        if zone == "UTC" or ("/" in zone and not zone.startswith(("Etc/", "US/", "Canada/", "Brazil/", "Mexico/"))):
            country = countries.get(territories.get(zone) or territories.get(aliases.get(zone)), "")
            zones[zone] = f"{dates.get_timezone_name(zoneinfo.ZoneInfo(zone), locale=ENGLISH)}, {country}".strip(", ")
    return {
        "country": countries,
        "currency": {code: ENGLISH.currencies[code] for code in currencies},
        "time zone": zones,
    }


def iter_large_enum_cases() -> Iterator[Case]:
    lines = Path(__file__).with_name("enum_requests.jsonl").read_text(encoding="utf-8").splitlines()
    requests = [json.loads(line) for line in lines]
    for kind, labels in build_labels_by_enum().items():
        for variant, keywords in (("labelled", {"enum_semantic": list(labels.values())}), ("bare", {})):
            parameters = {"type": "object", "properties": {kind: {"enum": list(labels), **keywords}}}
            definition = json.dumps({"name": "look_up", "parameters": parameters})
            for request in requests:
                if request["enum"] == kind:
                    group = f"{kind}, {len(labels)} values, {variant}"
                    yield Case(group, request["query"], definition, kind, [request["value"]])


@cache
def get_selector(definition: str) -> ToolSelector:
    return ToolSelector([json.loads(definition)])


def select_values(case: Case, top_k: int) -> list:
    choice = get_selector(case.definition).select(case.query, enum_top_k=top_k).choices[0]
    return choice.enums.get(case.parameter) or embed_values(case.definition, case.parameter)[0]


@cache
def embed_values(definition: str, parameter: str):
    enum = next(enum for enum in find_enums(json.loads(definition)["parameters"]) if enum.path == parameter)
    texts = [label or str(value) for value, label in zip(enum.values, enum.labels, strict=True)]
    return enum.values, embed(get_selector(definition).embedder, texts)


def select_values_by_cosine(case: Case, top_k: int) -> list:
    values, vectors = embed_values(case.definition, case.parameter)
    cosines = vectors @ embed(get_selector(case.definition).embedder, [case.query], queries=True)[0]
    return [values[index] for index in (-cosines).argsort()[:top_k]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--misses", action="store_true", help="list the requests whose value is not in the top 3")
    options = parser.parse_args()
    columns = (
        (select_values_by_cosine, 3),
        (select_values, 1),
        (select_values, 3),
        (select_values, EXAMPLE_VALUE_COUNT),
    )
    hits = defaultdict(list)
    for case in [*iter_small_enum_cases(options.data), *iter_large_enum_cases()]:
        row = [any(value in case.accepted for value in method(case, top_k)) for method, top_k in columns]
        for group in ["BFCL, all", case.group] if case.group.startswith("BFCL") else [case.group]:
            hits[group].append(row)
        if options.misses and not row[2]:
            print(f"{case.group}: {case.query!r} needs {case.parameter}={case.accepted}, kept {select_values(case, 3)}")
    print(f"| enums | requests | cosine alone, top 3 | top 1 | top 3 | top {EXAMPLE_VALUE_COUNT} |\n{'|---' * 6}|")
    for group, rows in hits.items():
        print(f"| {group} | {len(rows)} | {' | '.join(f'{mean(column):.1%}' for column in zip(*rows, strict=True))} |")


if __name__ == "__main__":
    main()
