"""Usage: cover.py OUT COMMAND...

Runs a command in a copy of the working tree that notes each statement that any process runs, and prints the share for each
package. OUT gets that table, go.out for `go tool cover`, and python.db for coverage.py.

Go's own counters are written when a program exits, to a folder that its environment names. An executor has neither that
environment nor the right to write, and is killed. So each block of the copy sets a byte of one file that all processes map.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

MODULE = "github.com/clfleet/clfleet"
HITS = "internal/version/hits"  # in the lowest layer, which every package may import
HITS_SOURCE = """package hits

import "golang.org/x/sys/unix"

// Blocks has a byte for each block of statements.
var Blocks = func() []byte {{
	// A confined executor cannot open the file, and has it from the process that it replaced.
	const inherited = 200
	if fd, err := unix.Open("{path}", unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {{
		_, _ = unix.Dup2(fd, inherited), unix.Close(fd)
	}}
	shared, err := unix.Mmap(inherited, 0, {size}, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {{
		panic("coverage: " + err.Error())
	}}
	return shared
}}()
"""
PYTHON_SETTINGS = """[run]
source_pkgs = clfleet
parallel = true
patch = _exit
disable_warnings = module-not-imported, no-data-collected
data_file = {folder}/python.db
[paths]
package =
    python/src/clfleet
    */clfleet
"""


class Block(NamedTuple):
    file: str
    place: str  # as a profile writes it
    statements: int


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def copy_tree(tree: Path) -> None:
    for name in output("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if os.path.isfile(name):
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(name, tree / name)


def product_files() -> list[str]:
    """Returns the Go files that are built here, without those that only tests and benchmarks use."""
    listed = output("go", "list", "-f", "{{range .GoFiles}}{{println (print $.ImportPath `/` .)}}{{end}}", "./...").split()
    names = [name.removeprefix(MODULE + "/") for name in listed]
    return [name for name in names if not re.match(r"(bench|examples|test)/|.*test/", name)]


def instrument(name: str, tree: Path, first: int) -> list[Block]:
    """Writes a file's copy, whose blocks are numbered from first. Its lines keep their numbers."""
    marked = output("go", "tool", "cover", "-mode=set", "-var=cover_", name).split("\n", 1)[1]
    source, _, tables = marked.rpartition("\nvar cover_ = struct")
    places = re.findall(r"(\d+), (\d+), (0x\w+), // \[", tables)
    counts = re.findall(r"(\d+), // \d", tables)
    if places:
        source = re.sub(r"cover_\.Count\[(\d+)\]", lambda match: f"cover_.Blocks[{first + int(match[1])}]", source)
        source = re.sub(r"(?m)^package \w+", rf'\g<0>; import cover_ "{MODULE}/{HITS}"', source, count=1)
        (tree / name).write_text(source)
    return [
        Block(name, f"{start}.{int(columns, 16) & 0xFFFF},{end}.{int(columns, 16) >> 16}", int(count))
        for (start, end, columns), count in zip(places, counts, strict=True)
    ]


def go_table(blocks: list[Block], hits: bytes) -> str:
    total: Counter[str] = Counter()
    reached: Counter[str] = Counter()
    for block, hit in zip(blocks, hits, strict=True):
        for package in os.path.dirname(block.file), "~":
            total[package] += block.statements
            reached[package] += block.statements * hit
    rows = [f"{reached[p] / total[p]:7.1%} {reached[p]:6} of {total[p]:<6} {p.replace('~', 'all Go')}\n" for p in sorted(total) if total[p]]
    return "".join(rows)


def python_table(settings: Path, out: Path) -> str:
    coverage = [sys.executable, "-m", "coverage"]
    options = [f"--rcfile={settings}", f"--data-file={out / 'python.db'}"]
    if not list(settings.parent.glob("python.db.*")):
        return ""
    subprocess.run([*coverage, "combine", "--quiet", *options, settings.parent], check=True)
    return "\n" + output(*coverage, "report", *options)


def main(out: Path, command: list[str], scratch: Path) -> int:
    tree, hits_file, settings = scratch / "tree", scratch / "hits", scratch / "coveragerc"
    copy_tree(tree)
    blocks: list[Block] = []
    for name in product_files():
        blocks += instrument(name, tree, len(blocks))
    (tree / HITS).mkdir()
    (tree / HITS / "hits.go").write_text(HITS_SOURCE.format(path=hits_file, size=len(blocks)))
    hits_file.write_bytes(bytes(len(blocks)))
    settings.write_text(PYTHON_SETTINGS.format(folder=scratch))

    status = subprocess.call(command, cwd=tree, env=os.environ | {"COVERAGE_PROCESS_START": str(settings)})

    hits = hits_file.read_bytes()
    out.mkdir(parents=True, exist_ok=True)
    lines = [f"{MODULE}/{block.file}:{block.place} {block.statements} {hit}\n" for block, hit in zip(blocks, hits, strict=True)]
    (out / "go.out").write_text("mode: set\n" + "".join(lines))
    table = go_table(blocks, hits) + python_table(settings, out)
    (out / "table.txt").write_text(table)
    print(f"{table}\nTo see the lines: go tool cover -html={out / 'go.out'}")
    return status


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="clfleet-cover-") as folder:
        sys.exit(main(Path(sys.argv[1]), sys.argv[2:], Path(folder)))
