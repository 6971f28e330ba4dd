"""What a run sends to the database and the artifact store, and between cohorts.

    python benchmarks/traffic.py

It uses CAVVY_DATABASE_URL if that is set, and otherwise a temporary SQLite workspace. All figures
but the last are counts, which do not depend on the machine.
"""

import os
import tempfile
import time
from collections import Counter

import cloudpickle
import sqlalchemy as sa

import cavvy
from cavvy import Point
from cavvy.engine.learners.cohort import Cohort
from cavvy.store.artifacts import Artifact
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace

COUNTS: Counter[str] = Counter()
SMALL = {"workers": 1, "quiet": True, "eval_episodes": 1}
CASES = {
    "ppo, CartPole-v1": ("ppo", "CartPole-v1", {"n_steps": 128, "n_epochs": 1}),
    "sac, Pendulum-v1": ("sac", "Pendulum-v1", {"train_freq": 128, "batch_size": 16}),
}


def count_statement(connection, cursor, statement, parameters, context, many):
    if statement.startswith("INSERT INTO metrics"):
        COUNTS["metric rows"] += len(parameters) if many else 1
    elif statement.startswith("UPDATE members"):
        COUNTS["reports"] += 1


def instrument():
    write, export = Artifact.write, Cohort.export

    def counted_write(self, data):
        if "/cohort-" in self.path:
            COUNTS["checkpoints"] += 1
            COUNTS["last checkpoint"] = len(data) + COUNTS.pop("pieces", 0)
        elif "/pieces/" in self.path:
            COUNTS["pieces"] += len(data)
        elif "/policies/" in self.path:
            COUNTS["snapshots"] += 1
            COUNTS["last snapshot"] = len(data)
        return write(self, data)

    def counted_export(self, member):
        state = export(self, member)
        COUNTS["copies"] += 1
        COUNTS["last copy"] = len(cloudpickle.dumps(state))
        return state

    Artifact.write, Cohort.export = counted_write, counted_export
    sa.event.listen(sa.Engine, "before_cursor_execute", count_statement)
    sa.event.listen(sa.Engine, "commit", lambda _: COUNTS.update(["transactions"]))


def on_postgresql(query):
    with Workspace.current().reading() as session:
        is_it = session.get_bind().dialect.name == "postgresql"
        return int(session.scalar(sa.text(query))) if is_it else 0


def database(members):
    """Long enough for all 200 windows of metrics."""
    size = "SELECT pg_total_relation_size('metrics')"
    before, settings = on_postgresql(size), {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
    COUNTS.clear()
    run = cavvy.train("ppo", "CartPole-v1", steps=6400, seeds=members, settings=settings, **SMALL)
    rows, transactions = COUNTS["metric rows"], COUNTS["transactions"]
    print(
        f"{members} members: {rows / members:,.0f} metric rows and "
        f"{COUNTS['snapshots'] / members:.0f} snapshots each, {transactions} transactions, "
        f"{(on_postgresql(size) - before) / rows:.0f} bytes a row in PostgreSQL"
    )
    return run


def pbt(name, steps):
    agent, env, settings = CASES[name]
    COUNTS.clear()
    cavvy.pbt(agent, env, steps=steps, population=8, settings=settings, eval_every=0, **SMALL)
    print(
        f"pbt, {name}, 8 members, {steps:,} steps: {COUNTS['copies']} copies of "
        f"{COUNTS['last copy']:,} bytes, {COUNTS['checkpoints']} checkpoints, the last of "
        f"{COUNTS['last checkpoint'] // 8:,} bytes a member, snapshots of "
        f"{COUNTS['last snapshot']:,} bytes"
    )


def rate(run):
    with RunWriter.reopen(Workspace.current(), run.name) as writer:
        started = time.perf_counter()
        for step in range(10):
            writer.write(points=[Point(m, step, f"x{n}", 1) for m in range(200) for n in range(10)])
        print(f"One writer stores {20_000 / (time.perf_counter() - started):,.0f} rows a second.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["CAVVY_HOME"] = home
        instrument()
        database(2)
        last = database(16)
        pbt("ppo, CartPole-v1", 1280)
        pbt("sac, Pendulum-v1", 1280)
        pbt("sac, Pendulum-v1", 2560)
        rate(last)
