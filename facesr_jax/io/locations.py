"""Tell text that gives away where a picture was made. In doubt, it does."""

import re

_DATE_OR_TIME = re.compile(r"\b\d{1,4}([./-])\d\d?\1\d{2,4}\b(?![.,]\d)|\b\d\d?:\d\d:\d\d\b")
_SIGNS = (
    r"\d[.,](?!(19|20)\d\d\b)\d{4}",  # more decimals than speech has, unless they are a year
    r"\d{6}[\s,;NSEW+-]{1,4}\d{6}",  # a pair of whole millionths of a degree, or of metres
    r"\d\.\d\d+\D{1,16}\d+\.\d\d|\d,\d\d+\W{0,2}[NS]\b",  # a pair of coordinates
    r"\d\s*(°|º|deg\b|d)\s*\d+\s*([.,'’′]|m)|\d\s*[°º]\s*[NSEW]\b",  # degrees and minutes
    r"\b[NS]\W?\d[\d\s.,:°'\"]+[EW]\W?\d|\d\s?[NS]\b[\d\s.,:°'\"]+[EW]\b",
    r"(?i:\b(gps\w*|gnss|geo|utm|mgrs|lat|lon|lng|latitude|longt?itude)\b)\W{0,4}[NSEW]?\W?\d",
    r"\bG[PNL](RMC|GGA|GLL)\b",  # NMEA sentences
    r"\b[2-9CFGHJMPQRVWX]{4,8}\+[2-9CFGHJMPQRVWX]{2,3}\b|\b\d\d?[C-X] ?[A-Z]{2} ?\d{3}",  # grids
)
_LOCATION = re.compile("|".join(_SIGNS))


def holds_location(text: str) -> bool:
    """Return whether text may hold coordinates. The name of a place does not count."""
    return bool(_LOCATION.search(_DATE_OR_TIME.sub(" ", text)))
