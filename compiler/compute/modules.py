"""The functions and constants that a plan may use from Python's modules.

A module is never a value in a plan. A dotted name is looked up in these tables as text, so nothing else that
the module holds can be reached.
"""

import datetime
import json
import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from planstream.compiler import kin
from planstream.compiler.compute import fields, operators, patterns
from planstream.compiler.compute.cost import PER_COPY, PER_STEP, PER_VISIT, Cost, check_bits, weigh
from planstream.compiler.compute.functions import Function, converting, reducing
from planstream.compiler.compute.operators import Operation

MODULES = ("json", "re", "math", "datetime", "statistics", "collections", "time", "asyncio")


def _loads(cost: Cost, s: Any, *, strict: bool = True) -> Any:
    cost.spend(weigh(s) * PER_COPY)
    return json.loads(s, strict=strict)


def _dumps(
    cost: Cost,
    obj: Any,
    *,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
    ensure_ascii: bool = True,
    default: bool = False,  # the checks turn `default=str` into True
) -> str:
    def plain(value: Any) -> Any:
        if fields.is_record(value):
            return dict(fields.as_mapping(value))
        if (shown := fields.as_shown(value)) is not value:
            return shown
        if not default:
            raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
        return str(value)

    cost.read(obj)
    cost.grow(indent * PER_VISIT if isinstance(indent, int) else weigh(indent) * PER_VISIT)
    encoder = json.JSONEncoder(
        indent=indent, separators=separators, sort_keys=sort_keys, ensure_ascii=ensure_ascii, default=plain
    )
    pieces, length = [], 0
    # An indent can make the text far longer than the value.
    for piece in encoder.iterencode(fields.all_as_shown(obj)):
        pieces.append(piece)
        cost.grow(length := length + len(piece), 0)
        cost.spend(PER_VISIT + len(piece))
    return "".join(pieces)


def _counting(function: Callable[..., int]) -> Operation:
    """`factorial`, `comb` or `perm`, whose results grow very fast."""

    def operation(cost: Cost, n: int, *k: int) -> int:
        factors = min(k[0], n - k[0] if function is math.comb else n) if k and k[0] is not None else n
        check_bits(factors * math.log2(max(n / math.e, 2)))
        cost.spend(max(factors, 0) * PER_STEP)
        result = function(n, *k)
        check_bits(result.bit_length())
        return result

    return operation


def _product(cost: Cost, values: Any, *, start: Any = 1) -> Any:
    for value in fields.items(values):
        cost.spend(PER_STEP)
        start = operators.multiply(cost, start, value)
    return start


def _of_integers(function: Callable[..., int]) -> Operation:
    def operation(cost: Cost, *numbers: int) -> int:
        check_bits(sum(map(weigh, numbers)))
        cost.spend(sum(map(weigh, numbers)) * PER_VISIT)
        return function(*numbers)

    return operation


def _statistic(function: Callable[..., Any]) -> Operation:
    def operation(cost: Cost, data: Any) -> Any:
        cost.spend(len(fields.items(data)) * PER_STEP + weigh(data) * PER_COPY)  # it works in fractions
        if function in (statistics.mode, statistics.multimode):
            cost.hash_into(set, data)
        return function(fields.items(data))

    return operation


def _of_text(function: Callable[..., Any]) -> Operation:
    def operation(cost: Cost, *texts: str) -> Any:
        cost.spend(sum(map(weigh, texts)) * PER_STEP)
        return function(*texts)

    return operation


def _counter(cost: Cost, source: Any = (), /, **named: int) -> Counter[Any]:
    cost.read(source)
    cost.hash_into(set, source)
    return Counter(source if isinstance(source, Mapping) else fields.items(source), **named)


def _from_keys(cost: Cost, keys: Any, value: Any = None, /) -> dict[Any, Any]:
    cost.read(keys)
    cost.hash_into(set, keys)
    return dict.fromkeys(fields.items(keys), value)


_MATH = """acos asin atan atan2 ceil copysign cos degrees exp fabs floor fmod hypot isclose isfinite isinf
    isnan log log10 log2 pow radians sin sqrt tan trunc"""
_STATISTICS = "fmean mean median median_high median_low mode multimode pstdev pvariance stdev variance"
_DATES: dict[str, Callable[..., Any]] = {
    "date": datetime.date,
    "date.fromisoformat": datetime.date.fromisoformat,
    "date.fromtimestamp": datetime.date.fromtimestamp,
    "datetime": datetime.datetime,
    "datetime.combine": datetime.datetime.combine,
    "datetime.fromisoformat": datetime.datetime.fromisoformat,
    "datetime.fromtimestamp": datetime.datetime.fromtimestamp,
    "time": datetime.time,
    "time.fromisoformat": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "timezone": datetime.timezone,
}

FUNCTIONS: dict[str, Function] = {
    "collections.Counter": Function(_counter, kin.COPY),
    "datetime.datetime.strptime": Function(_of_text(datetime.datetime.strptime)),
    "dict.fromkeys": Function(_from_keys, kin.Access(2, lambda kins: kin.holding(*kins[1:]))),
    "json.dumps": Function(_dumps),
    "json.loads": Function(_loads),
    "math.fsum": Function(reducing(math.fsum)),
    "math.prod": Function(_product, kin.ANYTHING),
    "re.compile": Function(patterns.compile_pattern),
    "re.escape": Function(converting(re.escape)),
    **{f"datetime.{name}": Function(converting(function)) for name, function in _DATES.items()},
    **{f"math.{name}": Function(converting(getattr(math, name))) for name in _MATH.split()},
    **{f"math.{name}": Function(_counting(getattr(math, name))) for name in ("comb", "factorial", "perm")},
    **{f"math.{name}": Function(_of_integers(getattr(math, name))) for name in ("gcd", "isqrt", "lcm")},
    **{f"re.{name}": Function(search) for name, search in patterns.SEARCHES.items()},
    **{
        f"statistics.{n}": Function(_statistic(getattr(statistics, n)), kin.PICK) for n in _STATISTICS.split()
    },
}

# Each of these is given the time, in seconds since 1970, before its own arguments.
CLOCKS: dict[str, Operation] = {
    "datetime.date.today": lambda cost, now: datetime.date.fromtimestamp(now),
    "datetime.datetime.now": converting(datetime.datetime.fromtimestamp),
    "datetime.datetime.today": lambda cost, now: datetime.datetime.fromtimestamp(now),
    "datetime.datetime.utcnow": lambda cost, now: datetime.datetime(1970, 1, 1) + datetime.timedelta(0, now),
    "time.monotonic": lambda cost, now: now,
    "time.time": lambda cost, now: now,
}

CONSTANTS: dict[str, Any] = {
    "datetime.UTC": datetime.UTC,
    "datetime.date.max": datetime.date.max,
    "datetime.date.min": datetime.date.min,
    "datetime.datetime.max": datetime.datetime.max,
    "datetime.datetime.min": datetime.datetime.min,
    "datetime.time.max": datetime.time.max,
    "datetime.time.min": datetime.time.min,
    "datetime.timezone.utc": datetime.UTC,
    **{f"math.{name}": getattr(math, name) for name in ("e", "inf", "nan", "pi", "tau")},
    **{f"re.{name}": int(flag) for short, flag in patterns.FLAGS.items() for name in (short, flag.name)},
}
