"""Loads a CSV into a new table on disk. Prints the seconds taken, and a day's head count and payroll."""

import json
import sys
import time

import duckdb


def main(database: str, file: str, day: str) -> None:
    with duckdb.connect(database) as connection:
        connection.execute("SET enable_progress_bar = false")
        started = time.perf_counter()
        connection.execute("CREATE TABLE people AS FROM read_csv($1)", [file])
        seconds = time.perf_counter() - started
        answer = connection.execute(
            "SELECT count(*), sum(salary) FROM people"
            " WHERE valid_from <= $1::DATE AND (valid_to IS NULL OR valid_to > $1::DATE)",
            [day],
        )
        print(json.dumps([seconds, answer.fetchone()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
