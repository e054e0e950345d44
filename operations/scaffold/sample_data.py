"""The sample marketplace database that the starter project reads. Its sellers and addresses are fictional."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import count
from pathlib import Path
from random import Random
from typing import Any
from zoneinfo import ZoneInfo

type _Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class _Tenant:
    id: str
    timezone: str
    seller_names: tuple[str, ...]  # in Latin letters, so that a PDF needs no font besides the bundled one
    item_names: tuple[str, ...]
    prices: tuple[float, ...]  # of the items, in the tenant's currency


_ENGLISH_ITEM_NAMES = (
    "Oak desk lamp",
    "Wool blanket",
    "Café press, 1 l",
    "Linen apron",
    "Stoneware mug",
    "Hand-stitched leather notebook cover with two refills",
)
_GERMAN_ITEM_NAMES = (
    "Eichenholzschreibtischlampe",
    "Wolldecke",
    "Kaffeekanne, 1 l",
    "Leinenschürze",
    "Becher aus Steinzeug",
    "Handgenähte Notizbuchhülle aus Leder mit zwei Einlagen",
)
_PRICES = (129.0, 89.5, 34.9, 42.0, 18.5, 64.95)
_TENANTS = (
    _Tenant(
        id="berlin",
        timezone="Europe/Berlin",
        seller_names=(
            "Müller & Töchter",
            "Kiezkeramik",
            "Fahrradwerk Nord",
            "Papeterie Süd",
            "Kunsthandwerksgenossenschaft Friedrichshain-Kreuzberg eG",
            "Spree Kaffee",
        ),
        item_names=_GERMAN_ITEM_NAMES,
        prices=_PRICES,
    ),
    _Tenant(
        id="chicago",
        timezone="America/Chicago",
        seller_names=(
            "Lakeshore Linens",
            "Prairie Tool Co.",
            "Loop Records",
            "Windy Wick Candles",
            "The Greater Milwaukee Avenue Woodworkers' and Weavers' Cooperative",
        ),
        item_names=_ENGLISH_ITEM_NAMES,
        prices=_PRICES,
    ),
    _Tenant(
        id="tokyo",
        timezone="Asia/Tokyo",
        seller_names=(
            "Yamada Shōten",
            "Aozora Kitchen",
            "Hoshi Stationery",
            "Mori no Kagu",
            "Kumo Textiles and Traditional Indigo Dyeing Workshop of Kichijōji",
        ),
        item_names=_ENGLISH_ITEM_NAMES,
        prices=(19_800, 13_200, 5_280, 6_380, 2_750, 9_900),
    ),
)
# For each of a tenant's sellers: the probability that a day has orders, and the most orders on such a day.
# The first two have orders on every day, because the demo and the manual look up their mails.
_SELLER_ACTIVITIES = ((1, 6), (1, 7), (0.7, 5), (0.5, 3), (0.2, 2), (0.8, 9))
_STATUS_WEIGHTS = {"shipped": 7, "delivered": 9, "delayed": 2, "returned": 2}
_QUANTITY_WEIGHTS = {1: 8, 2: 2, 3: 1}
_FIRST_SELLER_ID = 41
_FIRST_ORDER_NUMBER = 10_000
_ORDER_SECONDS = range(8 * 3600, 22 * 3600)  # since local midnight
# The past covers the last statement and the month before it. The future gives a running service something to send.
_DAY_OFFSETS = range(-95, 30)

_CREATE_SCHEMA = """
    CREATE TABLE sellers (tenant TEXT, id INTEGER, name TEXT, email TEXT, PRIMARY KEY (tenant, id));
    CREATE TABLE shipments (
        id INTEGER PRIMARY KEY, tenant TEXT, seller_id INTEGER, order_ref TEXT, item TEXT, status TEXT, amount REAL,
        updated_at TEXT
    );
    CREATE INDEX shipments_by_time ON shipments (tenant, updated_at);
    CREATE INDEX shipments_by_order ON shipments (order_ref);
    CREATE VIEW transactions AS
        SELECT 'sale-' || id AS id, tenant, seller_id, order_ref, item, 'sale' AS type, amount,
               CASE status WHEN 'returned' THEN datetime(updated_at, '-3 days') ELSE updated_at END AS booked_at
          FROM shipments
        UNION ALL
        SELECT 'refund-' || id, tenant, seller_id, order_ref, item, 'refund', -amount, updated_at
          FROM shipments WHERE status = 'returned';
"""
_INSERT_SELLER = "INSERT INTO sellers VALUES (:tenant, :id, :name, :email)"
_INSERT_SHIPMENT = """
    INSERT INTO shipments VALUES (NULL, :tenant, :seller_id, :order_ref, :item, :status, :amount, :updated_at)
"""


def write_sample_database(path: Path) -> None:
    rng, order_numbers, today = Random(1), count(_FIRST_ORDER_NUMBER), datetime.now(UTC).date()
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(_CREATE_SCHEMA)
        for tenant in _TENANTS:
            for index, name in enumerate(tenant.seller_names):
                seller_id = _FIRST_SELLER_ID + index
                seller = {"tenant": tenant.id, "id": seller_id, "name": name}
                connection.execute(_INSERT_SELLER, seller | {"email": f"seller{seller_id}@{tenant.id}.example"})
                shipments = (
                    _generate_shipment(tenant, order_time, rng)
                    | {"seller_id": seller_id, "order_ref": f"ORD-{next(order_numbers)}"}
                    for order_time in _generate_order_times(tenant, index, today, rng)
                )
                connection.executemany(_INSERT_SHIPMENT, shipments)


def _generate_order_times(tenant: _Tenant, seller_index: int, today: date, rng: Random) -> Iterator[datetime]:
    order_probability, max_order_count = _SELLER_ACTIVITIES[seller_index]
    for day_offset in _DAY_OFFSETS:
        if rng.random() < order_probability:
            midnight = datetime.combine(today + timedelta(days=day_offset), time(), ZoneInfo(tenant.timezone))
            for seconds in sorted(rng.sample(_ORDER_SECONDS, rng.randint(1, max_order_count))):
                yield midnight + timedelta(seconds=seconds)


def _generate_shipment(tenant: _Tenant, order_time: datetime, rng: Random) -> _Row:
    item_name, price = rng.choice(list(zip(tenant.item_names, tenant.prices, strict=True)))
    return {
        "tenant": tenant.id,
        "item": item_name,
        "status": _choose_weighted(_STATUS_WEIGHTS, rng),
        "amount": round(price * _choose_weighted(_QUANTITY_WEIGHTS, rng), 2),
        "updated_at": f"{order_time.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
    }


def _choose_weighted[Choice](weights: dict[Choice, int], rng: Random) -> Choice:
    return rng.choices(list(weights), list(weights.values()))[0]
