"""The facade: every verb and its documentation, grouped by topic."""

from __future__ import annotations

from tickloft.loft.backups import Backups
from tickloft.loft.base import describe_every_option
from tickloft.loft.books import Books
from tickloft.loft.chains import Chains
from tickloft.loft.curating import Curating
from tickloft.loft.databases import Databases
from tickloft.loft.exporting import Exporting
from tickloft.loft.history import History
from tickloft.loft.joining import Joining
from tickloft.loft.reading import Reading
from tickloft.loft.recording import Recording
from tickloft.loft.research import Research
from tickloft.loft.sql import Sql
from tickloft.loft.syncing import Syncing
from tickloft.loft.tables import Tables
from tickloft.loft.viewing import Viewing
from tickloft.loft.writing import Writing
from tickloft.read.frames import Frame


class Loft(
    Backups[Frame],
    Books[Frame],
    Chains[Frame],
    Curating[Frame],
    Databases[Frame],
    Exporting[Frame],
    History[Frame],
    Joining[Frame],
    Recording[Frame],
    Sql[Frame],
    Tables[Frame],
    Research[Frame],
    Syncing[Frame],
    Viewing,
    Writing[Frame],
    Reading[Frame],
):
    """A warehouse of market data. Get one from `tickloft.open`."""


describe_every_option(Loft)
