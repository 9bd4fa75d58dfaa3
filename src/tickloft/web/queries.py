"""The parameters of each request: those of its verb, within limits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, create_model

from tickloft.declarations import REQUIRED, Option, options_of

MOST_SYMBOLS = 5000
CHART_SYMBOLS = 6
MOST_HOLDINGS = 1000
MOST_COLUMNS = 50
# The limits of options, unless a request sets its own: a list's length, or a number's range.
_LIMITS: dict[str, int | range] = {
    "columns": 200,
    "table_units": 200,
    "strike": 1000,
    "at": 1000,
    "depth": range(1, 1001),
    "top": range(1, 10**6 + 1),
}

Text = Annotated[str, Field(max_length=200)]
_HOLDING = r"^-?\d{1,21}(\.\d+)?(e-\d+)?(@[\d-]+)?:[A-Za-z]{0,5}:."
Holding = Annotated[str, Field(max_length=300, pattern=_HOLDING)]
_Pairs = Annotated[
    list[Annotated[Text, Field(pattern=".=.")]],
    PlainSerializer(lambda pairs: dict(pair.rsplit("=", 1) for pair in pairs) or None),
]
Format = Literal["json", "csv", "arrow"]


class Strict(BaseModel):
    # A mistyped `symbols` would otherwise read the whole store.
    model_config = ConfigDict(extra="forbid")

    def arguments(self) -> dict[str, Any]:
        """The verb's keyword arguments. Those not given keep the verb's defaults."""
        given = self.model_dump(exclude={"format", "limit", "offset"})
        return {name: value for name, value in given.items() if value not in ([], None)}


class Formatted(Strict):
    format: Format = Field("json", description="`arrow` is an Arrow IPC stream.")
    # /docs puts the example into its form, so trying a request does not fetch a whole store.
    limit: int | None = Field(
        None, ge=1, description="Only the first rows.", json_schema_extra={"example": 100}
    )


Model = TypeVar("Model", bound=Strict)
Reply = Callable[[Any], Response]


def taking(
    verb: str, without: Sequence[str] = (), **limits: int | range
) -> Callable[[type[Model]], type[Model]]:
    """Give a model a field for each of a verb's options but `tz`, unless it has that field."""

    def extended(model: type[Model]) -> type[Model]:
        fields: dict[str, Any] = {
            name: _field(option, (_LIMITS | limits).get(name))
            for name, option in options_of(verb).items()
            if option.kind and name not in (*model.model_fields, *without, "tz")
        }
        return create_model(model.__name__, __base__=model, **fields)

    return extended


def endpoint(
    router: APIRouter, name: str, model: type[Strict], description: str | None = None
) -> Callable[[Reply], Reply]:
    """Add an endpoint whose model is made at run time, and so cannot stand in a signature."""

    def add(reply: Reply) -> Reply:
        def answer(query: Strict) -> Response:
            return reply(query)

        answer.__annotations__["query"] = Annotated[model, Query()]  # FastAPI reads this
        router.get(f"/{name}", name=name, description=description or reply.__doc__)(answer)
        return reply

    return add


def _field(option: Option, limit: int | range | None) -> tuple[Any, Any]:
    kind: Any = Text if option.kind is str else option.kind
    if option.choices and not option.named:
        kind = Literal[option.choices]
    settings: dict[str, Any] = {"default": option.default, "description": option.meaning}
    if option.many or option.named:
        kind = list[kind] if option.many else _Pairs
        advice = " Repeat it for each." if option.many else " Repeat it for each `name=value`."
        settings = {"default": [], "description": option.meaning + advice}
        settings["max_length"] = limit or MOST_SYMBOLS
    elif option.default is None:
        kind = kind | None
    if isinstance(limit, range):
        settings |= {"ge": limit[0], "le": limit[-1]}
    if option.default is REQUIRED:
        del settings["default"]
    return kind, Field(**settings)


@taking("screen", features=MOST_COLUMNS, where=MOST_COLUMNS)
class Conditions(Strict):
    # One character longer than the spec that it may name.
    sort: str = Field("symbol", max_length=201, description=options_of("screen")["sort"].meaning)


@taking("replay", without=["index", "currency", "as_of", "follow"])
class Followed(Strict):
    interval: Text = Field("ticks", description="`ticks`, `quotes`, or that of bars.")
    format: Format = Field("json", description="`json` is a row a line.")


@taking("market", features=MOST_COLUMNS)
class Market(Formatted):
    columns: list[Text] = Field([], max_length=200, description="Those after symbol.")


class Screen(Conditions, Market):
    pass


class MarketPage(Conditions):
    features: list[Text] = Field([], max_length=MOST_COLUMNS, description="Each adds a column.")
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(200, ge=1, le=1000)


class Identify(Strict):
    symbols: list[Text] = Field(max_length=MOST_HOLDINGS)


class Watched(Strict):
    symbols: list[Text] = Field([], max_length=CHART_SYMBOLS, description="Counted in `charted`.")


@taking("portfolio")
class Portfolio(Strict):
    holdings: list[Holding] = Field(
        max_length=MOST_HOLDINGS,
        description="`shares:currency:instrument`. The currency may be empty. Shares such as "
        "`10@2024-03-08` were counted on that day, and later splits multiply them.",
    )


@taking("table", without=["name"])
class Table(Formatted):
    pass


class Log(Formatted):
    limit: int = Field(100, ge=1, le=10_000)


class Matching(Strict):
    q: Text = Field("", description="Words of a symbol, name or ISIN.")
    market: Text | None = None
    tag: Text | None = None
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(1000, ge=1, le=1000)
