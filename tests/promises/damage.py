"""The ways in which a stored folder gets damaged, and what the commands then make of it."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.command_line import invoke

USERS_NAMES = (
    *("notes.txt", "model.pt", "1000/model.pt", "000000000000100/model.pt", "000000009999999/model.pt"),
    *("2024.parquet", "000000000000001.parquet", "000000009999999.parquet", "10M.safetensors", "0-1.arrow"),
)


@dataclass(frozen=True)
class Damage:
    kind: str
    target: Path
    """Relative to the folder."""

    def __str__(self):
        return f"{self.kind} {self.target}"

    def apply(self, root, older, rng):
        path = root / self.target
        if self.kind in ("delete", "swap"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        if self.kind == "swap":
            (shutil.copytree if (older / self.target).is_dir() else shutil.copy)(older / self.target, path)
        elif self.kind == "truncate":
            path.write_bytes(path.read_bytes()[: rng.integers(path.stat().st_size)])
        elif self.kind == "edit":
            _edit(path, rng)
        elif self.kind == "add":
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(b"the user's own")


def possible_damage(root, older, kinds=("delete", "truncate", "swap", "edit", "add")):
    found = []
    for path in sorted(root.rglob("*")):
        target = path.relative_to(root)
        own = ["delete", *(["truncate", "edit"] if path.is_file() else [])]
        own += ["swap"] if (older / target).exists() and contents(older / target) != contents(path) else []
        found += [Damage(kind, target) for kind in own]
    for folder in [root, *sorted(path for path in root.rglob("*") if path.is_dir())]:
        found += [Damage("add", (folder / name).relative_to(root)) for name in USERS_NAMES]
    return [damage for damage in found if damage.kind in kinds]


def contents(path):
    if path.is_file():
        return path.read_bytes()
    return {str(each.relative_to(path)): each.is_file() and each.read_bytes() for each in path.rglob("*")}


def _edit(path, rng):
    """One number of a text or a table, so that the file still parses; or else one bit."""
    if path.suffix in (".json", ".yaml", ".py"):
        text = path.read_text()
        at = rng.choice([digit.start() for digit in re.finditer(r"\d", text)])
        path.write_text(f"{text[:at]}{int(text[at]) % 9 + 1}{text[at + 1 :]}")
    elif path.suffix == ".parquet" and rng.random() < 0.5:
        table = pq.read_table(path)
        rows = table.to_pylist()
        rows[rng.integers(len(rows))]["score"] = 123.0
        pq.write_table(pa.Table.from_pylist(rows, table.schema), path)
    else:
        data = bytearray(path.read_bytes())
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        path.write_bytes(data)


class Refused(Exception):
    pass


def output_of(*arguments):
    result = invoke(*arguments)
    assert result.exit_code in (0, 2) and "Traceback" not in result.stderr, result.stderr
    if result.exit_code:
        raise Refused(result.stderr)
    return result.stdout


def status(root):
    return json.loads(output_of("status", root, "--json"))


def report(root):
    out = root.with_name("report")
    shutil.rmtree(out, ignore_errors=True)
    output_of("report", root, "--out", out)
    return contents(out / "tables")


def check(original, older, scratch, commands, damages, rng, unlisted=()):
    """Each command must give its undamaged result, or name the file and change nothing. Returns the outcomes.

    Nothing records the names of the files in the `unlisted` folders, so of a deleted one only its folder is named.
    """

    def fresh(source):
        shutil.rmtree(scratch, ignore_errors=True)
        return shutil.copytree(source, scratch)

    expected, outcomes, damaged = (
        {command: command(fresh(original)) for command in commands},
        [],
        scratch.with_name("d"),
    )
    for damage in damages:
        shutil.rmtree(damaged, ignore_errors=True)
        damage.apply(shutil.copytree(original, damaged), older, rng)
        before, is_unlisted = contents(damaged), damage.kind == "delete" and damage.target.parent.name in unlisted
        name = (damage.target.parent if is_unlisted else damage.target).name
        for command in commands:
            case = f"{command.__name__} after {damage}"
            try:
                assert command(fresh(damaged)) == expected[command], case
                outcomes.append("same")
            except Refused as refusal:
                assert name in str(refusal), (case, str(refusal))
                assert contents(scratch) == before, case
                outcomes.append("refused")
            if damage.kind == "add":
                assert (scratch / damage.target).read_bytes() == b"the user's own", case
    return outcomes
