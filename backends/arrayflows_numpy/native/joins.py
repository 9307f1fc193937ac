"""Making the large parts of a concatenation in their places, to spare a copy.

A part and the whole then share memory, which is safe as neither is written again.
"""

from collections.abc import Iterable

from arrayflows_numpy.native.plan import Buffer, Detour, Operand, Plan, Step, View

# A smaller part is still in cache when it is copied.
LARGE = 2**16


def note_join(plan: Plan, part: View, place: View) -> None:
    """Mark the last step, which copied `part` to `place`, if it might be left out."""
    a, b, whole = part.array, place.array, part.buffer.array
    if a.size < LARGE or (a.dtype, a.nbytes) != (b.dtype, whole.nbytes):
        return
    if all(x.flags.c_contiguous for x in (a, b, whole)) and isinstance(plan[-1], Step):
        plan[-1] = plan[-1]._replace(joins=True)


def without_joins(plan: Plan, outside: Iterable[Buffer]) -> Plan:
    """Leave out such copies, unless a buffer is also seen from `outside` the steps."""
    if not (joins := [x for x in plan if isinstance(x, Step) and x.joins]):
        return plan
    fixed = {*outside, *[step.operands[1].buffer for step in joins]}
    fixed |= {x.buffer for step in plan if type(step) is Detour for x in step.operands}
    copies = {step.operands[0].buffer: step for step in joins}
    copies = {x: step for x, step in copies.items() if not (x in fixed or x.constant)}

    def moved(x: Operand) -> Operand:
        if x.buffer not in copies:
            return x
        buffer, start, _ = copies[x.buffer].operands[1]
        return Operand(buffer, start + x.offset, x.advance)

    return Plan(
        step._replace(operands=list(map(moved, step.operands)))
        if isinstance(step, Step)
        else step
        for step in plan
        if copies.get(step.operands[0].buffer) is not step
    )
