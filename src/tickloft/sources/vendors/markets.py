"""Which calendar a ticker trades on, going by the suffixes that Yahoo, FMP and Finnhub share."""

from __future__ import annotations

import re

US = "XNYS"
NEW_YORK = "America/New_York"

_SUFFIXES = {
    "AS": "XAMS", "AX": "XASX", "BO": "XBOM", "BR": "XBRU", "CO": "XCSE", "DE": "XETR",
    "HE": "XHEL", "HK": "XHKG", "IR": "XDUB", "JK": "XIDX", "JO": "XJSE", "KQ": "XKRX",
    "KS": "XKRX", "L": "XLON", "LS": "XLIS", "MC": "XMAD", "MI": "XMIL", "MX": "XMEX",
    "NS": "XBOM", "NZ": "XNZE", "OL": "XOSL", "PA": "XPAR", "SA": "BVMF", "SI": "XSES",
    "SS": "XSHG", "ST": "XSTO", "SW": "XSWX", "SZ": "XSHG", "T": "XTKS", "TO": "XTSE",
    "TW": "XTAI", "V": "XTSE", "VI": "XWBO", "WA": "XWAR", "AT": "ASEX", "BA": "XBUE",
    "BD": "XBUD", "BK": "XBKK", "CN": "XTSE", "F": "XFRA", "IC": "XICE", "IS": "XIST",
    "KL": "XKLS", "NE": "XTSE", "PR": "XPRA", "SN": "XSGO", "SR": "XSAU", "TA": "XTAE",
    "TWO": "XTAI",
}  # fmt: skip
# For an index, whose spelling does not tell: the main exchange of its zone.
CALENDAR_OF_ZONE = {
    NEW_YORK: US, "America/Chicago": US, "America/Toronto": "XTSE", "America/Sao_Paulo": "BVMF",
    "America/Mexico_City": "XMEX", "Asia/Hong_Kong": "XHKG", "Asia/Jakarta": "XIDX",
    "Asia/Kolkata": "XBOM", "Asia/Seoul": "XKRX", "Asia/Shanghai": "XSHG",
    "Asia/Singapore": "XSES", "Asia/Taipei": "XTAI", "Asia/Tokyo": "XTKS",
    "Australia/Sydney": "XASX", "Europe/Amsterdam": "XAMS", "Europe/Berlin": "XETR",
    "Europe/Brussels": "XBRU", "Europe/London": "XLON", "Europe/Madrid": "XMAD",
    "Europe/Paris": "XPAR", "Europe/Rome": "XMIL", "Europe/Stockholm": "XSTO",
    "Europe/Zurich": "XSWX", "Pacific/Auckland": "XNZE",
}  # fmt: skip
# The main US indexes, and the share class whose letter is also the suffix of TSX Venture.
_US_NAMES = {"^DJI", "^GSPC", "^IXIC", "^NDX", "^NYA", "^RUT", "MKC.V"}
# Currency pairs have six letters, and commodities end in their currency: EURJPY, GCUSD.
_US_SHARE = re.compile(r"(?!\w\w+US[DX]$)[A-Z]{1,5}(-[A-Z-]+|\.([ABCU]|WS|PR[A-Z]?))?")


def calendar_of(symbol: str) -> str | None:
    if symbol.upper() in _US_NAMES or _US_SHARE.fullmatch(symbol.upper()):
        return US
    _, dot, suffix = symbol.upper().rpartition(".")
    return _SUFFIXES.get(suffix) if dot else None
