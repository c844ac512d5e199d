"""Long lists of tests, folded by file and by parameter."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_cuda_farm.nodeids import file_of, parts_of

MAX_FUNCTIONS = 12


def by_file(tests: Sequence[str], lines: int) -> Iterator[str]:
    """The file of the first test, which may have just joined the finding, then the files with the most tests."""
    first, *others = _files(tests)
    groups = [first, *sorted(others, key=len, reverse=True)]
    own_lines = len(groups) if len(groups) <= lines else lines - 1
    for group in groups[:own_lines]:
        file, _, name = group[0].partition("::")
        yield _function(group) or f"{file}: {len(group):,} tests, such as {name}"
    if rest := groups[own_lines:]:
        count = f"{sum(map(len, rest)):,} tests in {len(rest):,}"
        yield f"{count} more files" if own_lines else f"{count} files, such as {first[0]}"


def by_function(tests: Sequence[str]) -> Iterator[str]:
    """A line for each file, which names its functions and counts their cases."""
    for group in _files(tests):
        functions = Counter(parts_of(test).names or "the file itself" for test in group)
        names = [name if cases == 1 else f"{name}[{cases:,} cases]" for name, cases in functions.items()]
        more = f" and {len(names) - MAX_FUNCTIONS:,} more" if len(names) > MAX_FUNCTIONS else ""
        yield _function(group) or f"{file_of(group[0])}, {len(group):,} tests: {', '.join(names[:MAX_FUNCTIONS])}{more}"


def _files(tests: Sequence[str]) -> list[list[str]]:
    files: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        files[file_of(test)].append(test)
    return list(files.values())


def _function(tests: Sequence[str]) -> str | None:
    """Where they are one test, or the cases of one function: an id that pytest takes."""
    if len(tests) == 1:
        return tests[0]
    (file, names), *others = {parts_of(test)[:2] for test in tests}
    return None if others else f"{file}::{names} ({len(tests):,} cases)"
