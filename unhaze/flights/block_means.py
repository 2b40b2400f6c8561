"""A JPEG at an eighth of its size, from the first coefficient of each block.

libjpeg-turbo can do this, but still decodes the other 63 one by one, at a third of a frame's whole cost.
Here they are stepped over, several at a time.
"""

from functools import lru_cache

import cv2
import numpy as np
from llvmlite.ir import FunctionType, IntType, Value

from unhaze import jit
from unhaze.formats.jpeg import segments as jpeg
from unhaze.formats.jpeg.codec import colour_coding
from unhaze.formats.jpeg.segments import Frame, Segment
from unhaze.jit import INT, POINTER, Code

_BASELINE, _DHT, _DRI = 0xC0, 0xC4, 0xDD
_BLOCK = 64
_SLACK_BYTES = 512  # a block is at most 64 symbols of 31 bits, and is read 8 bytes at a time
_BYTE, _WORD = IntType(8), IntType(32)
_RGB_FROM_YCBCR = np.array([[1, 0, 1.402, 128], [1, -0.344136, -0.714136, 128], [1, 1.772, 0, 128]])

# A component has three tables, one after another, indexed by the next bits of the stream. The bytes of an
# entry, lowest first: bits to drop; coefficients passed (in a DC table, the bits of the value); and, where it
# covers several symbols, coefficients passed before the last.
_LONGEST, _PEEK = 16, 12
_DC, _ONE_AC, _MANY_AC = 0, 2**_LONGEST, 2 * 2**_LONGEST
_ENTRIES = _MANY_AC + 2**_PEEK


def block_means(data: bytes) -> np.ndarray | None:
    """ceil(H / 8) × ceil(W / 8) × 3 uint8 RGB. Raises PictureError for a damaged header.

    None unless it is a baseline YCbCr JPEG of one scan, which ends just where its last block does.
    """
    segments = list(jpeg.walk(data, header_only=True))
    frame = jpeg.read_frame(segments)
    parts = frame.components
    across, down = max(part.across for part in parts), max(part.down for part in parts)
    if frame.marker != _BASELINE or len(parts) != 3 or colour_coding(segments) != "YCbCr":
        return None
    if any(across % part.across or down % part.down for part in parts) or max(across, down) > 4:
        return None
    start = segments[-1].start + len(segments[-1].raw)
    tables = _scan_tables(data[start : start + 14], frame, segments)
    if tables is None:
        return None

    rows, columns = -(-frame.height // (8 * down)), -(-frame.width // (8 * across))
    owners = np.repeat(np.arange(3, dtype=np.int64), [part.across * part.down for part in parts])
    intervals = [int.from_bytes(each.body[:2], "big") for each in segments if each.marker == _DRI]
    coded = np.frombuffer(data, np.uint8, offset=start + 14)
    stream, state = np.zeros(len(coded) + _SLACK_BYTES, np.uint8), np.zeros(4, np.int64)
    values = np.empty((rows, columns, len(owners)), np.int32)
    units = (rows * columns, (intervals and intervals[-1]) or rows * columns)
    jit.call(_unstuff, stream.dtype, coded, len(coded), stream)
    jit.call(
        _decode, stream.dtype, stream, 8 * len(coded), tables, owners, len(owners), *units, state, values
    )
    if stream[state[3] // 8 - 2 :][:2].tobytes() != jpeg.END:
        return None

    planes = []
    for number, (part, steps) in enumerate(zip(parts, jpeg.quantisation_steps(segments), strict=True)):
        first = int(np.argmax(owners == number))
        blocks = values[..., first : first + part.across * part.down].astype(np.float32) * (
            float(steps[0]) / 8
        )
        plane = blocks.reshape(rows, columns, part.down, -1).swapaxes(1, 2).reshape(rows * part.down, -1)
        planes.append(cv2.resize(plane, (columns * across, rows * down), interpolation=cv2.INTER_NEAREST))
    rgb = cv2.transform(cv2.merge(planes), _RGB_FROM_YCBCR)[: -(-frame.height // 8), : -(-frame.width // 8)]
    return cv2.convertScaleAbs(np.maximum(rgb, 0))


def _scan_tables(header: bytes, frame: Frame, segments: list[Segment]) -> np.ndarray | None:
    """The tables for a scan with this header, if it holds all three components in their order."""
    identifiers = bytes(part.identifier for part in frame.components)
    if len(header) < 14 or header[:5] != b"\xff\xda\0\x0c\3" or header[5:11:2] != identifiers:
        return None
    codes = {}
    for body in (segment.body for segment in segments if segment.marker == _DHT):
        while len(body) >= (end := 17 + sum(body[1:17])):
            codes[body[0]], body = bytes(body[1:end]), body[end:]
    chosen = tuple((codes.get(choice >> 4), codes.get(16 + (choice & 15))) for choice in header[6:12:2])
    return _tables(chosen) if all(map(all, chosen)) else None


@lru_cache(maxsize=4)  # a camera uses the same for every frame
def _tables(codes: tuple[tuple[bytes, bytes], ...]) -> np.ndarray:
    built = {}
    for dc, ac in set(codes):
        lengths, symbols = _expand(dc)
        first = lengths + (symbols & 15) | (symbols & 15) << 8
        lengths, symbols = _expand(ac)
        bits = lengths + (symbols & 15)
        passed = np.where((symbols & 15 == 0) & (symbols != 0xF0), _BLOCK, (symbols >> 4) + 1)

        peeks = np.arange(2**_PEEK) << (_LONGEST - _PEEK)
        used, total, before = np.zeros((3, len(peeks)), np.int64)
        for _ in range(_PEEK):
            following = (peeks << used) % 2**_LONGEST
            # Only a symbol's code need be in sight, as its value is not wanted.
            fits = (used + lengths[following] <= _PEEK) & (total < _BLOCK)
            before = np.where(fits, total, before)
            used, total = used + fits * bits[following], total + fits * passed[following]
        before[used == 0] = _BLOCK
        built[dc, ac] = np.concatenate([first, bits | passed << 8, used | total << 8 | before << 16])
    return np.concatenate([built[each] for each in codes]).astype(np.uint32)


def _expand(code: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The length and symbol of the Huffman code that each 16 bits start with. Unused codes give symbol 0."""
    lengths = np.repeat(np.arange(1, _LONGEST + 1), list(code[:_LONGEST]))
    ends = np.minimum(np.cumsum(2 ** (_LONGEST - lengths)), 2**_LONGEST)
    shares = np.diff([0, *ends, 2**_LONGEST])
    return np.repeat([*lengths, _LONGEST], shares), np.repeat([*code[_LONGEST:], 0], shares)


def _unstuff(code: Code) -> None:
    """Copies the scan, less the zero that follows each 0xFF."""
    coded, length, stream = code.begin(POINTER, INT, POINTER)
    before = code.block
    with code.loop(length) as index:
        body, kept, last = code.block, *(_carried(code, index, INT(0), before) for _ in range(2))
        octet = code.item(coded, index, _BYTE)
        code.store(octet, code.gep(stream, [kept], source_etype=_BYTE))
        wide = code.zext(octet, INT)
        keep = code.icmp_unsigned("!=", code.or_(code.shl(last, INT(8)), wide), INT(0xFF00))
        kept.add_incoming(code.add(kept, code.zext(keep, INT)), body)
        last.add_incoming(wide, body)


def _carried(code: Code, index: Value, first: Value, before: Value) -> Value:
    """A value that the loop with this index carries from one round to the next."""
    with code.goto_block(index.parent):
        code.position_at_start(index.parent)
        value = code.phi(INT)
    value.add_incoming(first, before)
    return value


def _decode(code: Code) -> None:
    """`state` is each component's last value, then the position in bits: at the end, just past a marker."""
    stream, limit, tables, owners, blocks, units, interval, state, values = code.begin(
        POINTER, INT, POINTER, POINTER, INT, INT, INT, POINTER, POINTER
    )
    swap = code.module.declare_intrinsic("llvm.bswap.i64", fnty=FunctionType(INT, [INT]))

    def put(index: Value, value: Value) -> None:
        code.store(value, code.gep(state, [index], source_etype=INT))

    def least(a: Value, b: Value) -> Value:
        return code.select(code.icmp_signed("<", a, b), a, b)

    def bits_at(position: Value) -> Value:
        """At least 57 of them, highest first."""
        address = code.gep(stream, [code.lshr(position, INT(3))], source_etype=_BYTE)
        return code.shl(code.call(swap, [code.load(address, typ=INT, align=1)]), code.and_(position, INT(7)))

    def look_up(table: Value, part: int, window: Value, bits: int) -> Value:
        index = code.add(code.lshr(window, INT(64 - bits)), INT(part))
        return code.zext(code.item(table, index, _WORD), INT)

    def byte(entry: Value, number: int) -> Value:
        return code.and_(code.lshr(entry, INT(8 * number)), INT(255 if number else 63))

    def step_over(table: Value, start: Value, first_window: Value) -> Value:
        """The position after the 63 coefficients at `start`."""
        before, top = code.block, code.append_basic_block()
        code.branch(top)
        code.position_at_end(top)
        position, window, index = (code.phi(INT) for _ in range(3))
        many = look_up(table, _MANY_AC, window, _PEEK)
        with code.if_then(code.icmp_signed(">=", code.add(index, byte(many, 2)), INT(_BLOCK)), likely=False):
            one, rarely = look_up(table, _ONE_AC, window, _LONGEST), code.block
        entry = code.phi(INT)
        entry.add_incoming(many, top)
        entry.add_incoming(one, rarely)
        # The load needs only the old position, so it runs alongside the look-up.
        following = code.shl(bits_at(position), byte(entry, 0))
        end, reached = code.add(position, byte(entry, 0)), code.add(index, byte(entry, 1))
        for phi, first, then in (
            (position, start, end),
            (window, first_window, following),
            (index, INT(1), reached),
        ):
            phi.add_incoming(first, before)
            phi.add_incoming(then, code.block)
        after = code.append_basic_block()
        code.cbranch(code.icmp_signed("<", reached, INT(_BLOCK)), top, after)
        code.position_at_end(after)
        return end

    with code.loop(code.sdiv(code.add(units, code.sub(interval, INT(1))), interval)) as restart:
        for component in range(3):
            put(INT(component), INT(0))
        first_unit = code.mul(restart, interval)
        with (
            code.loop(least(code.add(first_unit, interval), units), first_unit) as unit,
            code.loop(blocks) as block,
        ):
            owner = code.item(owners, block, INT)
            table = code.gep(tables, [code.mul(owner, INT(_ENTRIES))], source_etype=_WORD)
            position = least(
                code.item(state, INT(3), INT), limit
            )  # a damaged scan cannot lead past the slack
            window = bits_at(position)
            entry = look_up(table, _DC, window, _LONGEST)
            mask = code.sub(code.shl(INT(1), byte(entry, 1)), INT(1))
            change = code.and_(code.lshr(window, code.sub(INT(64), byte(entry, 0))), mask)
            is_negative = code.icmp_unsigned("<=", change, code.lshr(mask, INT(1)))
            value = code.add(
                code.item(state, owner, INT), code.select(is_negative, code.sub(change, mask), change)
            )
            put(owner, value)
            code.store(
                code.trunc(value, _WORD), code.gep(values, [code.at(unit, blocks, block)], source_etype=_WORD)
            )
            put(
                INT(3), step_over(table, code.add(position, byte(entry, 0)), code.shl(window, byte(entry, 0)))
            )
        put(INT(3), code.and_(code.add(code.item(state, INT(3), INT), INT(7 + 16)), INT(-8)))
