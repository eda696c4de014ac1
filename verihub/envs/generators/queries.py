"""Questions about a small database. A query is tried on several hidden sets of rows."""

import random

from verihub.core.types import Task

# A table of groups, a table of their members, and two of the members' numeric columns.
_WORLDS = [
    ("teams", "players", "age", "goals"),
    ("shops", "products", "price", "stock"),
    ("authors", "books", "pages", "copies"),
    ("ports", "ships", "length", "workers"),
    ("farms", "trees", "height", "age"),
    ("studios", "films", "minutes", "budget"),
]
_COMPARISONS = {"more than": ">", "less than": "<", "at least": ">=", "at most": "<="}
_AGGREGATES = {"total": "SUM", "highest": "MAX", "lowest": "MIN", "average": "AVG"}
_DATABASES, _GROUPS, _MEMBERS = 4, 6, 40


def queries(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a question that an SQLite query must answer, with four hidden databases to run it on.

    Args:
        difficulty: Levels 1 to 5 need a filter, an aggregate, a join, a join with groups, and a subquery.
    """
    groups, members, *columns = rng.choice(_WORLDS)
    tested, measured = rng.sample(columns, 2)
    (relation, sign), (adjective, function) = (rng.choice(list(each.items())) for each in (_COMPARISONS, _AGGREGATES))
    limit, group, member = rng.randint(20, 80), groups[:-1], members[:-1]
    whose, where = f"whose `{tested}` is {relation} {limit}", f"WHERE m.{tested} {sign} {limit}"
    joined, measure = f"{members} m JOIN {groups} g ON g.id = m.{group}_id", f"{adjective} `{measured}`"
    question, query = {
        1: (f"List the name of each {member} {whose}.", f"SELECT name FROM {members} m {where}"),
        2: (
            f"What is the {measure} of the {members} {whose}?",
            f"SELECT {function}({measured}) FROM {members} m {where}",
        ),
        3: (
            f"For each {member} {whose}, list its name and its {group}'s name.",
            f"SELECT m.name, g.name FROM {joined} {where}",
        ),
        4: (
            f"For each {group} that has {members} {whose}, list its name and the {measure} of those {members}.",
            f"SELECT g.name, {function}(m.{measured}) FROM {joined} {where} GROUP BY g.id",
        ),
        5: (
            f"List the name of each {member} {whose} and whose `{measured}` is the highest in its whole {group}.",
            f"SELECT name FROM {members} m {where} AND m.{measured} = "
            f"(SELECT MAX({measured}) FROM {members} WHERE {group}_id = m.{group}_id)",
        ),
    }[difficulty]
    schema = (
        f"CREATE TABLE {groups} (id INTEGER PRIMARY KEY, name TEXT UNIQUE);\n"
        f"CREATE TABLE {members} (id INTEGER PRIMARY KEY, name TEXT UNIQUE, {group}_id INTEGER REFERENCES {groups}, "
        f"{columns[0]} INTEGER, {columns[1]} INTEGER);"
    )
    rows = [_rows(rng, groups, members, (tested, measured), limit, number) for number in range(_DATABASES)]
    return Task(f"```sql\n{schema}\n```\n\n{question}", query, {"schema": schema, "rows": rows})


def _rows(rng: random.Random, groups: str, members: str, columns: tuple[str, str], limit: int, number: int) -> str:
    """Members at the limit and beside it hold the extreme values, so that a wrong comparison changes any aggregate."""
    values = [(rng.randint(1, _GROUPS), rng.randint(1, 99), rng.randint(100, 900)) for _ in range(_MEMBERS)]
    for group, offset in enumerate((0, 1, -1), 1):
        # In turn, the member at the limit or those beside it are the most extreme, upwards or downwards.
        reach = rng.randint(1, 40) + 45 * ((offset == 0) == (number < 2))
        values.append((group, limit + offset, 100 - reach if number % 2 else 900 + reach))
    rng.shuffle(values)
    names = (f"'n{code}'" for code in rng.sample(range(10_000), _GROUPS + len(values)))
    return (
        f"INSERT INTO {groups} (name) VALUES {', '.join(f'({next(names)})' for _ in range(_GROUPS))};\n"
        f"INSERT INTO {members} (name, {groups[:-1]}_id, {', '.join(columns)}) VALUES "
        + ", ".join(f"({next(names)}, {group}, {tested}, {measured})" for group, tested, measured in values)
    )
