"""What launchers, terminals and pastes do to a job's output. Each function takes the text and a random generator."""

import re
import textwrap

RANK_TAG = re.compile(r"^\[rank(\d+)\]: ?", re.MULTILINE)
_FRAME = re.compile(r'  File "(.+)", line (\d+), in (.+)')


def _prefixed(text, prefix):
    """`prefix` gets a line's number, and its rank or 0."""
    ranks = (RANK_TAG.match(line) for line in text.splitlines())
    rows = enumerate(zip(text.splitlines(), ranks, strict=True), 1)
    return "".join(f"{prefix(number, int(tag[1]) if tag else 0)}{line}\n" for number, (line, tag) in rows)


def untagged(text, rng):
    """As torch printed before 2.2."""
    return RANK_TAG.sub("", text)


def boxed(text, rng):
    """rich replaces torch's hook, so its tracebacks have no rank tags. Long paths fold at the panel's edge."""
    width, lines, is_open = rng.choice([76, 96, 116]), [], False
    for line in untagged(text, rng).splitlines():
        frame = _FRAME.fullmatch(line)
        if line.startswith("Traceback (most"):
            lines.append(f"╭{' Traceback (most recent call last) '.center(width + 2, '─')}╮")
            is_open = True
        elif is_open and frame:
            rows = textwrap.wrap(f"{frame[1]}:{frame[2]} in {frame[3]}", width)
            lines += [f"│ {row:<{width}} │" for row in [*rows, ""]]
        elif is_open and line.startswith(" "):
            decoy = '  41 │   raise RuntimeError("Cannot free a ZeRO-3 parameter while it is still active")'
            rows = [decoy, f"❱ 42 │   {line.strip()}"] if line.strip(" ^~") else []
            lines += [f"│ {row[:width]:<{width}} │" for row in rows]
        elif is_open:
            lines += [f"╰{'─' * (width + 2)}╯", *textwrap.wrap(line, width + 4)]
            is_open = False
        else:
            lines.append(line)
    return "\n".join(lines) + "\n"


def _merged(text, rng):
    """Each run of tagged lines, with its ranks taking turns at random."""
    merged, queues = [], {}
    for line in [*text.splitlines(), ""]:
        if tag := RANK_TAG.match(line):
            queues.setdefault(tag[1], []).append(line)
            continue
        while waiting := [queue for queue in queues.values() if queue]:
            merged.append(rng.choice(waiting).pop(0))
        merged.append(line)
    return merged


def interleaved(text, rng):
    return "\n".join(_merged(text, rng))


def interleaved_within_lines(text, rng):
    """Another rank's line lands before this one's newline, or in the middle of it."""
    lines, mixed = _merged(text, rng), []
    while lines:
        line = lines.pop(0)
        tag, other = RANK_TAG.match(line), lines and RANK_TAG.match(lines[0])
        if tag and other and tag[1] != other[1] and rng.random() < 0.4:
            place = rng.choice([len(line), rng.randint(tag.end(), len(line))])
            mixed += [line[:place] + lines.pop(0), line[place:]]
        else:
            mixed.append(line)
    return "\n".join(mixed)


def progress_bars(text, rng):
    bar = "\r 12%|█▏        | 12/100 [00:03<00:21,  4.11it/s]"
    return _prefixed(text, lambda *_: rng.choice(["", "", "", "", bar, f"{bar}\r{' ' * 50}\r"]))


def coloured(text, rng):
    return re.sub(r"\w+", lambda word: f"\x1b[1;3{rng.randrange(8)}m{word[0]}\x1b[0m", text)


def ray(text, rng):
    return _prefixed(text, lambda _, rank: f"\x1b[36m(RayTrainWorker pid={4100 + rank}, ip=192.0.2.7)\x1b[0m ")


def slurm(text, rng):
    width = rng.randint(1, 3)
    return _prefixed(text, lambda _, rank: f"{rank:>{width}}: ")


def pdsh(text, rng):
    host = rng.choice(["node-07", "192.0.2.7", "localhost", "gpu3.example.org"])
    return _prefixed(text, lambda *_: f"{host}: ")


def kubernetes(text, rng):
    prefix = rng.choice(["[pod/sft-worker-0/pytorch] ", "2026-03-01T09:15:02.123456789Z stderr F ", "trainer-1  | "])
    return _prefixed(text, lambda *_: prefix)


def timestamps(text, rng):
    form = rng.choice(["2026-03-01 09:15:{:02} ", "[2026-03-01 09:15:{:02},120] ", "2026-03-01T09:15:{:02}.5Z "])
    return _prefixed(text, lambda number, _: form.format(number % 60))


def line_numbers(text, rng):
    form, start = rng.choice(["{:>6}\t", "{} ", "{:>4} | ", "{}: "]), rng.choice([0, 950])
    return "".join(form.format(start + number) + line + "\n" for number, line in enumerate(text.split("\n"), 1))


def quoted(text, rng):
    mark = rng.choice(["> ", ">", "> > "])
    return "".join(f"{mark}{line}\n" for line in ["```text", *text.split("\n"), "```"])


def wrapped(text, rng):
    """A terminal shows no escape codes, and only what follows a carriage return."""
    width = rng.randint(60, 200)
    shown = (line.rpartition("\r")[2] for line in re.sub(r"\x1b\[[\d;]*m", "", text).split("\n"))
    return "\n".join(line[start : start + width] for line in shown for start in range(0, len(line) or 1, width))


def flattened(text, rng):
    return " ".join(text.split()) if rng.random() < 0.5 else text.replace("\n", " ")


def crlf(text, rng):
    return text.replace("\n", "\r\n").encode()


def bom(text, rng):
    return text.encode("utf-8-sig")


def utf16(text, rng):
    encoding = rng.choice(["utf-16", "utf-16-le", "utf-16-be"])
    # With no byte order mark, only the zeros in its first characters tell.
    return text.replace("\n", "\r\n").encode(encoding if text[:2].isascii() else "utf-16")


def invalid_bytes(text, rng):
    return re.sub(rb"[ \n]", lambda gap: b"\xff" * (rng.random() < 0.02) + gap[0], text.encode())


# In the order in which they befall a log. A combination takes at most one of each stage.
STAGES = (
    (untagged, boxed, interleaved, interleaved_within_lines),
    (progress_bars,),
    (coloured,),
    (ray, slurm, pdsh, kubernetes),
    (timestamps,),
    (wrapped, flattened),
    (line_numbers, quoted),
    (crlf, bom, utf16, invalid_bytes),
)
MANGLINGS = [mangle for stage in STAGES for mangle in stage]
LOSE_TAGS = (untagged, boxed)
