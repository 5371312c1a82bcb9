"""Damages model files at random.

For a long run: python tests/convex/model/fuzz_loading.py SECONDS SEED
"""

import itertools
import json
import random
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import spectraplex as sx

SEED_TEXTS = [
    path.read_text() for path in sorted(Path(__file__).parent.glob("model_files/v*.json"))
]
EXPECTED_ERRORS = re.compile(
    "is truncated|has been edited|is not a spectraplex model|comes from a newer"
)
INVALID_VALUES = [None, True, -1, 0, 2, 1e308, -1e308, 5e-324, 10**400, float("nan"), float("inf")]
INVALID_VALUES += [
    "",
    "1",
    "body",
    "\ud800",
    [],
    [[]],
    [1.0],
    [[1.0]],
    [None],
    {},
    {"a": 1},
    ["a", "a"],
]


def corrupt_value(value, rng):
    if not isinstance(value, list | dict) or not value or rng.random() < 0.15:
        return rng.choice([*INVALID_VALUES, [value], [value, value]])
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = corrupt_value(value[key], rng)
    return value


def corrupt_file(rng):
    text = rng.choice(SEED_TEXTS)
    if rng.random() < 0.6:
        # Without its checksum, a damaged file can get as far as being used.
        entries = json.loads(text) | ({"checksum": None} if rng.random() < 0.8 else {})
        for _ in range(rng.randint(1, 2)):
            entries = corrupt_value(entries, rng)
        return json.dumps(entries).encode()
    content = bytearray(text.encode(rng.choice(["utf-8", "utf-8", "utf-16"])))
    start = rng.randrange(len(content))
    stop = start + rng.choice([0, 1, 5, len(content)])
    content[start:stop] = rng.choice([b"", rng.randbytes(2), b"9" * 5000, b"[" * 3000, b'"', b"e9"])
    return bytes(content)


def fuzz_loading(directory, case_count=None, seconds=float("inf"), seed=0):
    """Count the outcomes. Raise for anything but a model that saves again or an expected error."""
    rng = random.Random(seed)
    outcomes = Counter()
    path = Path(directory, "model.json")
    deadline = time.monotonic() + seconds
    for _ in itertools.islice(itertools.count(), case_count):
        if time.monotonic() > deadline:
            break
        path.write_bytes(corrupt_file(rng))
        with warnings.catch_warnings(action="error"):
            try:
                model = sx.load(path)
            except ValueError as error:
                if (
                    not (match := EXPECTED_ERRORS.search(str(error)))
                    or not str(error).isprintable()
                ):
                    raise
                outcomes[match[0]] += 1
            else:
                model.save(path)
                assert repr(sx.load(path)) == repr(model)
                outcomes["loaded"] += 1
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print(fuzz_loading(directory, seconds=float(sys.argv[1]), seed=int(sys.argv[2])))
