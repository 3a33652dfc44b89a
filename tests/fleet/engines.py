"""Runs the queries of docs/fleet.md in one engine, on the exports in ./fleet.

`python3 engines.py ENGINE` prints a JSON list with the rows of each query.
"""

import json
import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

MANUAL = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
Rows = list[dict[str, Any]]
Engine = Callable[[str], Rows]


def duckdb() -> Engine:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})

    def run(sql: str) -> Rows:
        result = connection.sql(sql)
        if result is None:
            return []
        # Python can be given a time with a zone only through pytz.
        columns = [
            f'make_timestamp(epoch_us("{name}"))' if "TIME" in str(type) else f'"{name}"'
            for name, type in zip(result.columns, result.types, strict=True)
        ]
        rows = result.project(", ".join(columns)).fetchall()
        return [dict(zip(result.columns, row, strict=True)) for row in rows]

    return run


def clickhouse() -> Engine:
    from chdb.session import Session

    session = Session()
    session.query("SET output_format_json_quote_64bit_integers = 0, session_timezone = 'UTC'")
    return lambda sql: list(map(json.loads, str(session.query(sql, "JSONEachRow")).splitlines()))


def spark() -> Engine:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    for address in "spark.driver.host", "spark.driver.bindAddress":
        builder = builder.config(address, "127.0.0.1")
    session = builder.config("spark.sql.shuffle.partitions", "1").getOrCreate()
    return lambda sql: [row.asDict() for row in session.sql(sql).collect()]


ENGINES = {"DuckDB": duckdb, "ClickHouse": clickhouse, "Spark": spark}


def plain(value: Any) -> Any:
    """The engines have their own types for times and sums. The process runs in UTC."""
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d [\d:.]+", value):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    if isinstance(value, list):
        return list(map(plain, value))
    return int(value) if isinstance(value, Decimal) else value


def answers(name: str, more: list[str]) -> list[Rows]:
    run = ENGINES[name]()
    view = re.search(rf"^\| {name} \| `(.*)` \|$", MANUAL, re.MULTILINE)
    assert view, f"the manual does not say how {name} reads a table"
    for table in {file.stem for file in Path("fleet").glob("*/*.parquet")}:
        run(view[1].replace("findings", table))
    queries = [*re.findall(r"```sql\n(.*?);\n```", MANUAL, re.DOTALL), *more]
    return [[{key: plain(it) for key, it in row.items()} for row in run(sql)] for sql in queries]


if __name__ == "__main__":
    print(json.dumps(answers(sys.argv[1], sys.argv[2:])))
