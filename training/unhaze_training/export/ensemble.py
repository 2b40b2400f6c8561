"""The two small graphs that make a field model picture in, picture out on a stock Triton."""

import onnx
import onnx.parser

from unhaze_training.export.graph import OPSET

HEADER = f'<ir_version: 8, opset_import: ["" : {OPSET}]>'


def _resampling(axis: int) -> str:
    """`weights{axis}`, a size × length matrix: area averaging to shrink, linear interpolation to enlarge."""
    return """
        index# = Constant<value = int64 {AXIS}>()
        count# = Gather(shape, index#)
        length# = Cast<to = 1>(count#)
        step# = Div(length#, size)
        source# = Range(zero, length#, one)
        start# = Mul(targets, step#)
        end# = Add(start#, step#)
        next# = Add(source#, one)
        right# = Min(end#, next#)
        left# = Max(start#, source#)
        overlap# = Sub(right#, left#)
        middle# = Mean(start#, end#)
        centre# = Add(source#, half)
        apart# = Sub(middle#, centre#)
        distance# = Abs(apart#)
        nearness# = Sub(one, distance#)
        enlarging# = Less(length#, size)
        chosen# = Where(enlarging#, nearness#, overlap#)
        raw# = Relu(chosen#)
        total# = ReduceSum(raw#, last)
        weights# = Div(raw#, total#)
    """.replace("#", str(axis)).replace("AXIS", str(axis))


def resize_graph(size: int) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""{HEADER}
        resize (uint8[batch, height, width, 3] image) => (float[batch, 3, {size}, {size}] thumbnail)
        <float zero = {{0}}, float half = {{0.5}}, float one = {{1}}, float white = {{255}},
         float size = {{{size}}}, int64[1] last = {{1}}>
        {{
            shape = Shape(image)
            line = Range(zero, size, one)
            targets = Unsqueeze(line, last)
            {_resampling(1)}
            {_resampling(2)}
            planes = Transpose<perm = [0, 3, 1, 2]>(image)
            levels = Cast<to = 1>(planes)
            rows = MatMul(weights1, levels)
            across = Transpose(weights2)
            square = MatMul(rows, across)
            thumbnail = Div(square, white)
        }}""")


def apply_graph(size: int, field_shapes: dict[str, list[int]]) -> onnx.ModelProto:
    fields = ", ".join(
        f"float[batch, {', '.join(map(str, shape))}] {name}" for name, shape in field_shapes.items()
    )
    with_detail = f"""
        size = Constant<value = int64 {{{size}}}>()
        longest = ReduceMax<keepdims = 0>(shape)
        fits = LessOrEqual(longest, size)
        detailed = Add(offset, detail)
        shift = Where(fits, detailed, offset)
    """
    with_evidence = """
        sides = Constant<value = int64[2] {2, 3}>()
        odds = Unsqueeze(evidence, sides)
        hazy = Greater(odds, zero)
        judged = Where(hazy, restored, levels)
    """
    return onnx.parser.parse_model(f"""{HEADER}
        apply (uint8[batch, height, width, 3] image, {fields}) => (uint8[batch, height, width, 3] dehazed)
        <float zero = {{0}}, float white = {{255}}>
        {{
            planes = Transpose<perm = [0, 3, 1, 2]>(image)
            shape = Shape(planes)
            {with_detail if "detail" in field_shapes else "shift = Identity(offset)"}
            shift_levels = Mul(shift, white)
            full_gain = Resize<mode = "linear">(gain, , , shape)
            full_shift = Resize<mode = "linear">(shift_levels, , , shape)
            levels = Cast<to = 1>(planes)
            scaled = Mul(levels, full_gain)
            restored = Add(scaled, full_shift)
            {with_evidence if "evidence" in field_shapes else "judged = Identity(restored)"}
            clipped = Clip(judged, zero, white)
            rounded = Round(clipped)
            bytes = Cast<to = 2>(rounded)
            dehazed = Transpose<perm = [0, 2, 3, 1]>(bytes)
        }}""")
