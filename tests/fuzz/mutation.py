"""Random changes to bytes, to messages and to JSON."""

import collections
import copy

from google.protobuf.descriptor import FieldDescriptor as Field

NUMBERS = [0, 0, 1, 1, 2, 3, 4, 7, 64, 65, 255, 70000, -1, -1, -2, -7, 2**28, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
REALS = [0.0, -1.0, 0.5, 1e-40, 1e38, float("nan"), float("inf")]
WORDS = ["", "x", "0", "-1", "é", "a:b", "x:1", "^", "a/", ":", "\0", "²", "9" * 30, "SAME", "__class__", "_self_x"]


def some(chance):
    return range(chance.choice([1, 1, 1, 2, 3]))


def mutate_bytes(data, chance, pieces=()):
    """`pieces` are byte strings that mean something in the format. Headers get more than their share."""
    data = bytearray(data)
    for _ in some(chance):
        at = chance.randrange(min(len(data), chance.choice([48, len(data), len(data)])) + 1)
        kind, size = chance.randrange(9), chance.choice([1, 1, 2, 4, 4, 8])
        if kind < 2:
            data[at : at + 1] = chance.randbytes(1)
        elif kind == 2 and at < len(data):
            data[at] ^= 1 << chance.randrange(8)
        elif kind < 5:
            number = chance.choice(NUMBERS) % (1 << 8 * size)
            data[at : at + size] = number.to_bytes(size, chance.choice(["little", "big"]))
        elif kind == 5:
            del data[at : at + size if chance.random() < 0.7 else None]
        elif kind == 6:
            data[at:at] = data[at : at + chance.choice([1, 4, 30])] * chance.choice([1, 2, 300])
        else:
            data[at:at] = chance.choice([*pieces, b"\xff" * 9 + b"\1", b"\x80" * 12])
    return bytes(data)


def _is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _sites(message, found, seen):
    """Lists the messages that have each field, and the plain values that it takes."""
    for field, value in message.ListFields():
        found[field].append(message)
        if _is_map(field):
            seen[field] += sorted(value)
            items = [value[key] for key in sorted(value)]
        else:
            items = value if field.is_repeated else [value]
        for item in items:
            if hasattr(item, "ListFields"):
                _sites(item, found, seen)
            elif not _is_map(field):
                seen[field].append(item)


def _scalar(field, old, others, chance):
    if others and chance.random() < 0.4:
        return chance.choice(others)
    if field.type == Field.TYPE_STRING:
        return chance.choice([*WORDS, *[f"{old}:{chance.choice(NUMBERS)}", f"^{old}", old[:-1]] * 3])
    if field.type == Field.TYPE_BYTES:
        return mutate_bytes(old, chance) if chance.random() < 0.7 else chance.choice(WORDS).encode()
    if field.type == Field.TYPE_ENUM:
        return chance.choice([*(value.number for value in field.enum_type.values[:24]), 25, 29, 33, 101, 99, -1])
    if field.type in (Field.TYPE_FLOAT, Field.TYPE_DOUBLE):
        return chance.choice(REALS)
    return not old if field.type == Field.TYPE_BOOL else chance.choice([*NUMBERS, *[old + 1, old - 1] * 3])


def _change(message, field, others, chance):
    value, kind = getattr(message, field.name), chance.randrange(6)
    if kind == 0:
        message.ClearField(field.name)
    elif _is_map(field):
        if keys := sorted(value):
            key, other = chance.choice(keys), chance.choice(others or keys)
            if kind < 3:
                del value[key]
            elif not hasattr(value[key], "CopyFrom"):
                value[other] = value[key]
            elif other != key:
                value[other].CopyFrom(value[key])
    elif not field.is_repeated:
        if field.message_type:
            value.SetInParent()
            _change(value, chance.choice(value.DESCRIPTOR.fields), [], chance) if value.DESCRIPTOR.fields else None
        else:
            setattr(message, field.name, _scalar(field, value, others, chance))
    elif not value:
        value.add() if field.message_type else value.append(_scalar(field, _blank(field), others, chance))
    else:
        at = chance.randrange(len(value))
        if kind == 1:
            del value[at]
        elif kind == 2:
            value.extend([copy.copy(value[at])] * chance.choice([1, 1, 2, 70]))
        elif field.message_type:
            value.insert(chance.randrange(len(value)), copy.copy(value.pop(at)))
        else:
            value[at] = _scalar(field, value[at], others, chance)


def _blank(field):
    return {Field.TYPE_STRING: "", Field.TYPE_BYTES: b""}.get(field.type, 0)


def mutate_message(message, chance):
    """Returns a changed copy that still parses. Every kind of field is as likely as any other."""
    message = copy.deepcopy(message)
    for _ in some(chance):
        found, seen = collections.defaultdict(list), collections.defaultdict(list)
        _sites(message, found, seen)
        if not found:
            break
        field = chance.choice(list(found))
        holder = chance.choice(found[field])
        field = chance.choice(holder.DESCRIPTOR.fields) if chance.random() < 0.2 else field
        try:
            _change(holder, field, seen[field], chance)
        except ValueError:  # The number is too large for the field.
            continue
    return message


def mutate_json(value, chance):
    holders, root = [], [copy.deepcopy(value)]

    def visit(holder):
        for key in range(len(holder)) if isinstance(holder, list) else holder:
            holders.append((holder, key))
            if isinstance(holder[key], (list, dict)):
                visit(holder[key])

    visit(root)
    (holder, key), (other, other_key), kind = chance.choice(holders[1:]), chance.choice(holders), chance.randrange(6)
    if kind == 0:
        del holder[key]
    elif kind == 1:
        holder[key] = copy.deepcopy(other[other_key])
    else:
        odd = [None, True, 1.5, "x", ["list"], ["finished"], {}]
        holder[key] = chance.choice(NUMBERS if type(holder[key]) is int and kind < 5 else odd)
    return root[0]
