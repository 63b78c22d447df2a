"""Parse dates by a pattern of Java's SimpleDateFormat, which ARFF uses.

`strptime` has no directives for several pattern letters (`k`, `K`, `z`, `G`), reads `S` as a
fraction instead of a count of milliseconds, and depends on the process's locale.
"""

import datetime as dt
import re

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
ZONE_HOURS = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "IST": 5.5,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "BRT": -3,
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "CST": -6,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
    "AKDT": -8,
    "AKST": -9,
    "HST": -10,
}
NUMERIC_LETTERS = "yYMLdDwWFuHkKhmsS"
TEXT_FIELDS = {
    "E": r"[a-z]+",
    "G": "AD",
    "a": "[AP]M",
    **dict.fromkeys("zZX", r"(?:GMT|UTC)?[-+]\d\d?(?::?\d\d)?|[a-z]{1,4}"),
}
PATTERN_TOKEN = re.compile(r"([a-zA-Z])\1*|'(?:[^']|'')*'|[^']")


class DatePattern:
    """A compiled SimpleDateFormat pattern, with English month and weekday names."""

    def __init__(self, pattern: str) -> None:
        self.letters: list[str] = []
        tokens, parts = list(PATTERN_TOKEN.finditer(pattern)), []
        for index, token in enumerate(tokens):
            text, letter = token[0], token[1]
            if letter is None:
                literal = text[1:-1].replace("''", "'") or "'" if text[0] == "'" else text
                parts.append(r"\s+" if literal == " " else re.escape(literal))
                continue
            if letter in "ML" and len(text) > 2:
                expression = "[a-z]+"
            elif letter in NUMERIC_LETTERS:
                next_letter = tokens[index + 1][1] if index + 1 < len(tokens) else None
                is_adjacent = next_letter is not None and next_letter in NUMERIC_LETTERS
                expression = rf"\d{{{len(text)}}}" if is_adjacent else r"\d{1,9}"
            elif letter in TEXT_FIELDS:
                expression = TEXT_FIELDS[letter]
            else:
                raise ValueError(f"{letter!r} is not a pattern letter")
            self.letters.append(letter)
            parts.append(f"({expression})")
        self.expression = re.compile("".join(parts), re.IGNORECASE)
        self.has_zone = bool(set(self.letters) & set("zZX"))

    def parse(self, text: str) -> dt.datetime:
        """Return the timestamp, or raise ValueError."""
        match = self.expression.fullmatch(text.strip())
        if match is None:
            raise ValueError(f"{text!r} does not match the pattern")
        fields = dict(zip(self.letters, match.groups(), strict=True))
        numbers = {letter: int(value) for letter, value in fields.items() if value.isdecimal()}
        if "H" in numbers or "k" in numbers:
            hour = numbers["H"] if "H" in numbers else numbers["k"] % 24
        else:
            is_afternoon = fields.get("a", "").upper() == "PM"
            hour = numbers.get("h", numbers.get("K", 0)) % 12 + 12 * is_afternoon
        fraction = fields.get("S", "0")
        microsecond = (
            int(fraction) * 1000 if len(fraction) <= 3 else int(fraction.ljust(6, "0")[:6])
        )
        zone = next((fields[letter] for letter in "zZX" if letter in fields), None)
        time = dt.time(hour, numbers.get("m", 0), numbers.get("s", 0), microsecond)
        return dt.datetime.combine(build_date(fields, numbers), time, parse_zone(zone))


def build_date(fields: dict[str, str], numbers: dict[str, int]) -> dt.date:
    year_text = fields.get("y", fields.get("Y", "1970"))
    year = int(year_text)
    if len(year_text) == 2:  # Java's window: from 80 years ago to 20 years ahead.
        first_year = dt.date.today().year - 80
        year = first_year + (year - first_year) % 100
    month_text = fields.get("M", fields.get("L", "1"))
    month = int(month_text) if month_text.isdecimal() else MONTHS.index(month_text[:3].lower()) + 1
    weekday = WEEKDAYS.index(fields["E"][:3].lower()) + 1 if "E" in fields else numbers.get("u", 1)
    if "d" in numbers:
        return dt.date(year, month, numbers["d"])
    if "D" in numbers:
        return dt.date(year, 1, 1) + dt.timedelta(numbers["D"] - 1)
    if "w" in numbers:
        return dt.date.fromisocalendar(year, numbers["w"], weekday)
    first_day = dt.date(year, month, 1)
    offset = weekday - first_day.isoweekday()
    if "F" in numbers:
        return first_day + dt.timedelta(offset % 7, weeks=numbers["F"] - 1)
    return first_day + dt.timedelta(offset, weeks=numbers["W"] - 1) if "W" in numbers else first_day


def parse_zone(text: str | None) -> dt.timezone | None:
    if text is None:
        return None
    if offset := re.search(r"([-+])(\d\d?):?(\d\d)?$", text):
        hours = (int(offset[2]) + int(offset[3] or 0) / 60) * (-1 if offset[1] == "-" else 1)
    elif text.upper() in ZONE_HOURS:
        hours = ZONE_HOURS[text.upper()]
    else:
        raise ValueError(f"unknown time zone {text!r}")
    return dt.timezone(dt.timedelta(hours=hours))
