"""The service that stockroom.py uses: FastAPI over SQLite, with five operations on each of twelve tables.

It knows nothing of planstream. It wants a key, gives lists in pages, and takes eight requests a second.
"""

import contextlib
import secrets
import socket
import sqlite3
import threading
import time
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query
from fastapi.security import APIKeyHeader
from pydantic import create_model

TABLES = {
    "product": {"name": str, "stock": int},
    "purchase": {"product_id": int, "quantity": int},
    "sale": {"product_id": int, "customer_id": int, "quantity": int},
    "customer": {"name": str, "email": str},
    "supplier": {"name": str, "country": str},
    "warehouse": {"name": str, "city": str},
    "shipment": {"sale_id": int, "carrier": str},
    "invoice": {"sale_id": int, "total": float},
    "payment": {"invoice_id": int, "amount": float},
    "refund": {"payment_id": int, "reason": str},
    "review": {"product_id": int, "stars": int},
    "coupon": {"code": str, "percent": int},
}
KEY, PAGE, PER_SECOND = secrets.token_hex(16), 20, 8
taken, refused = [], []
db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
db.row_factory = sqlite3.Row


async def admit(key: Annotated[str, Depends(APIKeyHeader(name="X-API-Key"))]):
    if not secrets.compare_digest(key.encode(), KEY.encode()):
        raise HTTPException(401)
    now = time.monotonic()
    if len(taken) >= PER_SECOND and now - taken[-PER_SECOND] < 1:
        refused.append(now)
        raise HTTPException(429, headers={"Retry-After": "1"})
    taken.append(now)


app = FastAPI(title="Stockroom", dependencies=[Depends(admit)])


def add_table(table, columns):
    db.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, {', '.join(columns)})")
    New = create_model(f"New{table.title()}", **columns)
    Row = create_model(table.title(), id=int, **columns)
    Page = create_model(f"{table.title()}Page", rows=list[Row], pages=int)
    names, marks = ", ".join(columns), ", ".join("?" * len(columns))

    def one(statement, *values):
        if not (rows := db.execute(statement, values).fetchall()):
            raise HTTPException(404, f"There is no such {table}.")
        return dict(rows[0])

    def route(method, path, name):
        return getattr(app, method)(f"/{table}s{path}", operation_id=name, summary=name.replace("_", " "))

    @route("get", "", f"list_{table}s")
    async def list_(page: Annotated[int, Query(ge=1)] = 1) -> Page:
        rows = db.execute(f"SELECT * FROM {table} ORDER BY id LIMIT ? OFFSET ?", (PAGE, (page - 1) * PAGE))
        return {
            "rows": list(map(dict, rows)),
            "pages": -(-one(f"SELECT count(*) n FROM {table}")["n"] // PAGE),
        }

    @route("get", "/{id}", f"get_{table}")
    async def get(id: int) -> Row:
        return one(f"SELECT * FROM {table} WHERE id = ?", id)

    @route("post", "", f"create_{table}")
    async def create(new: New) -> Row:
        return one(f"INSERT INTO {table} ({names}) VALUES ({marks}) RETURNING *", *dict(new).values())

    @route("put", "/{id}", f"update_{table}")
    async def update(id: int, new: New) -> Row:
        return one(
            f"UPDATE {table} SET ({names}) = ({marks}) WHERE id = ? RETURNING *", *dict(new).values(), id
        )

    @route("delete", "/{id}", f"delete_{table}")
    async def delete(id: int) -> Row:
        return one(f"DELETE FROM {table} WHERE id = ? RETURNING *", id)


for table, columns in TABLES.items():
    add_table(table, columns)
db.executemany(
    "INSERT INTO product VALUES (?, ?, ?)", [(n, f"Part {n}", n * 37 % 101) for n in range(1, 201)]
)


@contextlib.contextmanager
def running():
    """Gives the service's address."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
