"""Converts dates to terms that are the same for every spelling."""

import re
from collections.abc import Iterator

_MONTH_NAMES_BY_LANGUAGE = {
    "en": "january february march april may june july august september october november december",
    "en-short": "jan feb mar apr may jun jul aug sep/sept oct nov dec",
    "de": "januar/jänner februar märz april mai juni juli august september oktober/okt november dezember/dez",
    "es": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "fr": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "it": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "nl": "januari februari maart april mei juni juli augustus september oktober november december",
    "pt": "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "ru": "января февраля марта апреля мая июня июля августа сентября октября ноября декабря",
    "tr": "ocak şubat mart nisan mayıs/mayis haziran temmuz ağustos eylül ekim kasım/kasim aralık/aralik",
}
_MONTH_BY_NAME = {
    name: month
    for names in _MONTH_NAMES_BY_LANGUAGE.values()
    for month, alternatives in enumerate(names.split(), 1)
    for name in alternatives.split("/")
}

_YEAR = r"(?:1[5-9]|2[01])\d\d"
_MONTH_NAME = r"[^\W\d_]{3,10}"
# Every alternative starts with a digit, so that other text is skipped quickly.
_DATE_PATTERN = re.compile(
    rf"""(?=\d)(?<!\d)(?<!\d[.,:])(?:
          (?P<iso_year>{_YEAR}) (?P<separator>[-/._]?) (?P<iso_month>\d\d|(?<=\D)\d) (?P=separator)
              (?P<iso_day>\d\d|(?<=\D)\d) (?!\d)
        | (?:(?P<cjk_year>{_YEAR}) \s?[年년]\s?)? (?P<cjk_month>\d\d?) \s?[月월] (?:\s? (?P<cjk_day>\d\d?) \s?[日号일])?
        | (?P<first>\d\d?) (?P<mark>[-/.]) (?P<second>\d\d?) (?P=mark) (?P<numeric_year>{_YEAR}|(?<=/)\d\d) (?!\d)
        | (?P<lone_year>{_YEAR}) (?:-(?P<lone_month>\d\d))? (?!\d)
        | (?P<day>\d\d?) (?:st|nd|rd|th|er|o)? \b (?![.,:]\d)
              (?= \.?[\s-] (?:(?:of|de)\s)? (?P<month_name>{_MONTH_NAME}) \b \.? | )
              (?= (?:\.?[\s-] (?:(?:of|de)\s)? {_MONTH_NAME} \.?)? ,?[\s-] (?:de\s)? (?P<year>{_YEAR}) \b | )
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_PRECEDING_WORD_PATTERN = re.compile(rf"\b({_MONTH_NAME})\.?\s(?:de\s|the\s)?\Z")
_PRECEDING_WORD_CHARACTERS = 18


def extract_date_terms(text: str) -> list[str]:
    """Return terms such as "date:2026-3-9" for each date in `text`, and for its month and its day of the year.

    "3/9/2026" is ambiguous, so it gives the terms of both dates.
    """
    terms = []
    for match in _DATE_PATTERN.finditer(text):
        for year, month, day in _parse_dates(match):
            if not (month and 1 <= int(month) <= 12 and 1 <= int(day or 1) <= 31):
                continue
            if year:
                terms.append(f"date:{int(year)}-{int(month)}")
            if day:
                terms.append(f"date:-{int(month)}-{int(day)}")
            if year and day:
                terms.append(f"date:{int(year)}-{int(month)}-{int(day)}")
    return terms


def _parse_dates(match: re.Match[str]) -> Iterator[tuple[str | None, str | int | None, str | None]]:
    """Yield the year, the month and the day of each reading of `match`, with None for a missing part."""
    if match["iso_year"]:
        yield match["iso_year"], match["iso_month"], match["iso_day"]
    elif match["cjk_month"]:
        yield match["cjk_year"], match["cjk_month"], match["cjk_day"]
    elif year := match["numeric_year"]:
        year = year if len(year) > 2 else f"20{year}"
        yield year, match["second"], match["first"]
        if match["mark"] != ".":  # Dots are used only where the day comes first.
            yield year, match["first"], match["second"]
    elif match["lone_year"]:
        yield match["lone_year"], match["lone_month"] or _find_preceding_month(match), None
    else:
        month = _MONTH_BY_NAME.get((match["month_name"] or "").lower()) or _find_preceding_month(match)
        yield match["year"], month, match["day"]


def _find_preceding_month(match: re.Match[str]) -> int | None:
    start = match.start()
    word = _PRECEDING_WORD_PATTERN.search(match.string, max(start - _PRECEDING_WORD_CHARACTERS, 0), start)
    return _MONTH_BY_NAME.get(word[1].lower()) if word else None
